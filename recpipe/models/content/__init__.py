"""The model of item attributes and text."""
