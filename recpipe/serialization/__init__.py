"""Conversion between stored tables and tensors. Nothing is pickled."""
