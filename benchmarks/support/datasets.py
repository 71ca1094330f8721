"""Paths and readers of the datasets under `RECPIPE_DATA`, and temporary directories."""

import os
import tarfile
import tempfile
from pathlib import Path

import polars as pl

PAIR = ["user", "item"]

_temporary_root = tempfile.TemporaryDirectory(prefix="recpipe-benchmark-")


def make_temporary_directory() -> Path:
    """Return a new directory, which is removed when the process exits."""
    return Path(tempfile.mkdtemp(dir=_temporary_root.name))


def get_data_directory() -> Path:
    if "RECPIPE_DATA" not in os.environ:
        raise SystemExit("Set RECPIPE_DATA to the directory that holds benchmarks/<dataset>/{train,test}.parquet.")
    return Path(os.environ["RECPIPE_DATA"]).absolute()


def get_dataset_path(name: str, part: str = "train") -> Path:
    return get_data_directory() / "benchmarks" / name / f"{part}.parquet"


def read_pairs(path: Path) -> pl.DataFrame:
    """Return the `user` and `item` columns as strings."""
    return pl.read_parquet(path, columns=PAIR).cast(pl.String)


def extract_retail_days() -> Path:
    """Return a new directory with Online Retail's daily CSV files."""
    with tarfile.open(get_data_directory() / "raw" / "online-retail" / "by-day.tar.xz") as archive:
        archive.extractall(directory := make_temporary_directory(), filter="data")
    return directory / "by-day"
