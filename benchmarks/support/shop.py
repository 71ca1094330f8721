"""Writes a synthetic shop's log: `python -m benchmarks.support.shop SIZE DIRECTORY [SEED]`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.support.datasets import PAIR
from benchmarks.support.synthetic import SIZES, generate_events

MAX_TEST_USERS = 20_000


def write_shop_log(size: str, output_directory: Path, seed: int = 0) -> Path:
    """Write train.parquet (no ratings), rated.parquet (with ratings) and test.parquet, and return the first path.

    The test file has, for a sample of users, the new pairs among an extra 25% of their events.
    """
    shape = SIZES[size]
    test_user_count = min(MAX_TEST_USERS, shape.user_count)
    test_count = shape.event_count * test_user_count // shape.user_count // 4
    log = pl.DataFrame(generate_events(shape._replace(event_count=shape.event_count + test_count), seed))
    candidate_rows = np.flatnonzero(log["user"].to_numpy() < test_user_count)
    is_test = np.zeros(log.height, bool)
    is_test[np.random.default_rng(seed).choice(candidate_rows, test_count, replace=False)] = True
    train, test = log.filter(~is_test), log.filter(is_test).select(PAIR).unique(maintain_order=True)
    output_directory.mkdir(parents=True, exist_ok=True)
    test.join(train, PAIR, "anti").join(train, "user", "semi").write_parquet(output_directory / "test.parquet")
    train.write_parquet(output_directory / "rated.parquet")
    train.drop("rating").write_parquet(output_directory / "train.parquet")
    return output_directory / "train.parquet"


if __name__ == "__main__":
    write_shop_log(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
