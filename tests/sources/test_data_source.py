"""The `DataSource` protocol, and the fingerprints of its partitions."""

import os
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recpipe.sources.events import read_events
from recpipe.sources.files import source as file_source
from recpipe.sources.memory import build_raw_table
from recpipe.sources.protocol import Partition, list_fingerprints
from recpipe.sources.registry import open_source
from recpipe.sources.settings import InputSettings
from recpipe.store import hashing

LOG = "user,item\n1,a\n"


def wait_for_next_change_time(path):
    is_fine = path.stat().st_ctime_ns % 10**9
    time.sleep(1.1e-9 * (file_source.FINE_RESOLUTION_NS if is_fine else file_source.COARSE_RESOLUTION_NS))


def test_custom_source_shares_formats_between_partitions():
    class DailySource:
        def list_partitions(self):
            return [Partition("day-1", "v1"), Partition("day-2", "v1")]

        def scan_partition(self, partition, options):
            date, quantity = {"day-1": ("01/02/2024", "1.200"), "day-2": ("13/02/2024", "0,5")}[partition.location]
            return [
                build_raw_table(
                    partition.location, pl.DataFrame({"user": "u", "item": "a", "date": date, "qty": quantity})
                )
            ]

    events, result = read_events(DailySource(), InputSettings())
    assert events.select(pl.col("timestamp").dt.month(), "weight").rows() == [(2, 1200), (2, 0.5)]
    assert [file.name for file in result.files] == ["day-1", "day-2"]


def test_table_and_file_give_equal_events(write_file):
    sources = open_source(pl.DataFrame({"user": [1], "item": ["a"]})), open_source(write_file(LOG))
    assert_frame_equal(*(read_events(source, InputSettings()).events.drop("row") for source in sources))


def test_table_fingerprint_depends_on_content():
    first, same, other = (list_fingerprints(open_source(pl.DataFrame({"user": [user]}))) for user in (1, 1, 2))
    assert first == same != other


def test_file_fingerprint_depends_on_name_but_not_directory(write_file):
    first, moved, renamed = (
        list_fingerprints(open_source(write_file(LOG, name))) for name in ("a/log.csv", "b/log.csv", "a/other.csv")
    )
    assert first == moved != renamed


def test_unchanged_file_is_hashed_once(write_file, monkeypatch):
    hashed_files, hash_open_file = [], hashing.hash_open_file
    monkeypatch.setattr(hashing, "hash_open_file", lambda file: hashed_files.append(file.name) or hash_open_file(file))
    wait_for_next_change_time(path := write_file(LOG))
    assert list_fingerprints(open_source(path)) == list_fingerprints(open_source(path))
    assert hashed_files == [str(path)]


@pytest.mark.parametrize("is_hash_cached", [True, False])
def test_edit_with_equal_size_and_modification_time_changes_fingerprint(write_file, is_hash_cached):
    path = write_file(LOG)
    if is_hash_cached:
        wait_for_next_change_time(path)
    source, status = open_source(path), path.stat()
    old_fingerprints = list_fingerprints(source)
    path.write_text(LOG.replace("1", "2"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list_fingerprints(source) != old_fingerprints
