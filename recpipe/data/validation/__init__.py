"""Row-level validation of the log."""
