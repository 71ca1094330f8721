"""The pipeline's stages in order, and the maximum length of a list."""

STAGES = ("ingest", "validate", "split", "impute", "graph", "augment", "train", "cluster", "evaluate", "export")
MAX_LIST_LENGTH = 10_000
