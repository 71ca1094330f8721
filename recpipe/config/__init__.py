"""Strictly validated settings, with one section per stage. This package imports no numeric library."""
