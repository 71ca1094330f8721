"""The Python entry points: run, load, compare and tune."""
