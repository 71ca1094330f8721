"""The candidates of the automatic model search."""
