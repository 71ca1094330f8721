"""Paths, the client, lease state and local copies for S3."""
