"""Errors, logging, progress and the settings base class."""
