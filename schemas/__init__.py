"""The Arrow schema of every Parquet file, and the expectation suite."""
