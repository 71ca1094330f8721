"""Drift checks: comparisons of the current log with the log of an earlier release."""
