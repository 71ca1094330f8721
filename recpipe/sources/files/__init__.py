"""File discovery and file formats."""
