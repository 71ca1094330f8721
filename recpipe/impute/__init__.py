"""Imputation of missing ratings."""
