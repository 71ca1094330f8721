"""The pairs that a release is asked to score."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from recpipe.sources.events import read_pairs
from recpipe.sources.registry import open_source
from recpipe.sources.settings import InputSettings


def read_requested_pairs(pairs: Any, stored_settings: Mapping[str, Any]) -> pl.DataFrame:
    """Read `user` and `item` from a file or a table, under the `input` settings that a release stores."""
    return read_pairs(open_source(pairs), InputSettings.from_stored(stored_settings))
