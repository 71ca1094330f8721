"""The interface of an input: files, an in-memory table, or any other provider of tables.

To add a kind of input, implement `DataSource` in one module and select it in `recpipe.sources.registry`.
An unchanged rerun lists partitions and scans none, so listing must not import polars.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from recpipe.sources.aliases import ColumnAliases
from recpipe.sources.settings import InputSettings

if TYPE_CHECKING:
    from recpipe.sources.raw_table import RawTable


@dataclass(frozen=True)
class Partition:
    """A part of a source that is read and that changes as a unit, such as one file."""

    location: str  # where the source reads it
    fingerprint: str  # changes with its name or content, but not when the whole source moves


@dataclass(frozen=True)
class ScanOptions:
    settings: InputSettings
    aliases: ColumnAliases  # the columns to read; a source may leave any other column null
    is_preview: bool = False  # whether the first rows suffice, to detect the columns


@runtime_checkable
class DataSource(Protocol):
    def list_partitions(self) -> Sequence[Partition]:
        """Return the partitions in reading order, with their current fingerprints.

        A run calls this before and after reading, to detect a change. Repeated calls must be cheap.
        """

    def scan_partition(self, partition: Partition, options: ScanOptions) -> Sequence[RawTable]:
        """Return the unparsed tables of `partition`. An archive or a workbook can have several."""


def list_fingerprints(source: DataSource) -> list[str]:
    """Return what identifies the content of `source` in a cache key."""
    return [partition.fingerprint for partition in source.list_partitions()]


def scan_source(source: DataSource, options: ScanOptions) -> list[RawTable]:
    return [table for partition in source.list_partitions() for table in source.scan_partition(partition, options)]
