"""Sparse products, spectra, nearest neighbours and fused top-K on torch tensors."""
