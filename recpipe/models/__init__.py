"""One package per model family, and the registry."""
