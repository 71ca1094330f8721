"""Content-keyed artifacts, run records and releases: all reads and writes of a workspace."""
