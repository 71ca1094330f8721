"""Input size limits. A file that exceeds one is rejected before it can exhaust memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import polars as pl

from recpipe.base.errors import UsageError

MAX_COLUMNS = 1000
MAX_FIELD_BYTES = 100_000
MAX_WORKBOOK_CELLS = 30_000_000
CHUNK_BYTES = 2**23
MAX_COMPRESSION_RATIO = 100  # real logs compress by a factor of 3 to 30
RATIO_EXEMPT_BYTES = 2**27


@dataclass
class DecompressionLimiter:
    """Counts the bytes decompressed from one file on disk, across all levels of nesting."""

    name: str
    file: IO[bytes]
    max_gib: float
    byte_count: int = 0

    def read_chunks(self, stream: IO[bytes]) -> Iterator[bytes]:
        while chunk := stream.read(CHUNK_BYTES):
            self.byte_count += len(chunk)
            require_size(self.name, self.byte_count, self.max_gib)
            if self.byte_count > RATIO_EXEMPT_BYTES + MAX_COMPRESSION_RATIO * self.file.tell():
                raise UsageError(
                    f"{self.name} decompresses to more than {MAX_COMPRESSION_RATIO} times its size, which is the "
                    "limit. If the file is valid, decompress it first."
                )
            yield chunk


def require_size(name: str, byte_count: int, max_gib: float) -> None:
    if byte_count > max_gib * 2**30:
        raise UsageError(
            f"{name} is larger than input.max_gib={max_gib:g} GiB when decompressed. "
            "Split it, or raise input.max_gib if there is memory for three times its size."
        )


def require_width(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise UsageError(f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit. Export fewer columns.")


def require_short_fields(name: str, cells: pl.DataFrame) -> None:
    is_too_long = (pl.col(pl.String).str.len_bytes() > MAX_FIELD_BYTES).any()
    if pl.String in cells.dtypes and any(cells.select(is_too_long).row(0)):
        raise make_field_size_error(name)


def make_field_size_error(name: str) -> UsageError:
    return UsageError(
        f"{name} has a field of over {MAX_FIELD_BYTES:,} bytes or a line of over {CHUNK_BYTES >> 20} MiB, which are "
        "the limits. Look for missing line breaks, or a quote that is never closed."
    )
