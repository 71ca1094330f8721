"""Weighted sums of other models."""
