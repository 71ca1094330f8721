"""Validation, drift checks, the train/validation/test split, and graph edges."""
