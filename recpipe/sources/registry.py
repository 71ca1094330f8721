"""Selects the `DataSource` for each input."""

import os
from typing import Any, NamedTuple

from recpipe.sources.files.source import FileSource
from recpipe.sources.protocol import DataSource
from recpipe.sources.settings import InputSettings


class InputSources(NamedTuple):
    log: DataSource
    catalogue: DataSource | None


def open_inputs(settings: InputSettings) -> InputSources:
    """Return the sources that `input.interactions` and `input.items` specify."""
    log = FileSource.from_patterns(settings.interactions)
    if not settings.items:
        return InputSources(log, None)
    catalogue = FileSource.from_patterns([settings.items])
    return InputSources(log.exclude_files(catalogue), catalogue)


def open_source(path_or_table: Any) -> DataSource:
    """Return the source for a path, a glob, or a polars, pandas or Arrow table."""
    if isinstance(path_or_table, str | os.PathLike):
        return FileSource.from_patterns([os.fspath(path_or_table)])
    from recpipe.sources.memory import TableSource  # imports polars

    return TableSource(path_or_table)
