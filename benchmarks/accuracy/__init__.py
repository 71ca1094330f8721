"""Accuracy on public datasets."""
