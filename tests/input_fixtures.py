"""Fixtures that write input files and read them as a run does."""

from pathlib import Path

import pytest

from recpipe.sources import events
from recpipe.sources.files.source import FileSource
from recpipe.sources.memory import TableSource
from recpipe.sources.registry import InputSources
from recpipe.sources.settings import InputSettings


def find_files(patterns):
    return [Path(partition.location) for partition in FileSource.from_patterns(patterns).list_partitions()]


def open_files(*paths):
    """Return a source that reads `paths` in the given order."""
    return FileSource(dict.fromkeys(paths))


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read_log(write_file):
    def read_log(*contents, with_positions=False, **settings):
        """Return the events of one file for each of `contents`; `with_positions` keeps `file_index` and `row`."""
        source = open_files(*(write_file(content, f"log{number}.csv") for number, content in enumerate(contents, 1)))
        events.check_readable(InputSources(source, None), InputSettings(**settings))
        rows = events.read_events(source, InputSettings(**settings)).events
        return rows if with_positions else rows.drop("file_index", "row")

    return read_log


@pytest.fixture
def read_table(tmp_path):
    def read_table(table):
        TableSource(table).write_parquet(path := tmp_path / "table.parquet")
        return events.read_events(open_files(path), InputSettings()).events.drop("file_index", "row")

    return read_table
