"""The rating baseline."""
