"""Cached steps that several stages, the model search and tuning share."""
