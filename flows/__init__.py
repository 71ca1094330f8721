"""Prefect flows: the chain of stages."""
