"""Prefect, Dask and the artifact cache: how stages run, whatever they compute."""
