"""The ranking baseline."""
