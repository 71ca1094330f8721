"""ChebyCF and GF-CF."""
