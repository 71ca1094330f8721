"""Top-K selection, and the scorers that adjust a model's lists."""
