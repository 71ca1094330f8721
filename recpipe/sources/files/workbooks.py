"""The Excel reader. Cells are converted to delimited text, to share the detection of headers and titles."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import fastexcel

from recpipe.base.errors import UsageError
from recpipe.sources.files.delimited import read_delimited
from recpipe.sources.limits import MAX_WORKBOOK_CELLS, DecompressionLimiter, require_width
from recpipe.sources.protocol import ScanOptions
from recpipe.sources.raw_table import RawTable

FILLED_COLUMN = re.compile(rb"""c [^>]*?\br=["']([A-Z]+)\d+["'][^>/]*>""")
FILLED_ROW = re.compile(rb"""c [^>]*?\br=["'][A-Z]+(\d+)["'][^>/]*>""")


def read_workbook(
    name: str, content: io.BytesIO, limiter: DecompressionLimiter, options: ScanOptions
) -> list[RawTable]:
    """Read the sheets in `input.sheets` or, by default, the one whose header matches the most roles."""
    settings = options.settings
    if zipfile.is_zipfile(content):
        _require_bounded_grid(name, zipfile.ZipFile(content), limiter)
    text_options = ScanOptions(settings.model_copy(update={"separator": "\t", "format": "table"}), options.aliases)
    try:
        workbook = fastexcel.read_excel(content.getvalue())

        def read_sheet(title: str) -> RawTable:
            cells = workbook.load_sheet(title, header_row=None, skip_rows=0, dtypes="string").to_polars()
            if cells.is_empty():
                raise UsageError(f"{name} [{title}] is empty. Export it again, or remove it from the input.")
            data = cells.write_csv(separator="\t", include_header=False).encode()
            table = read_delimited(f"{name} [{title}]", data, text_options)
            return table if len(workbook.sheet_names) > 1 else replace(table, name=name)

        sheet_list = ", ".join(workbook.sheet_names)
        if missing := [title for title in settings.sheets if title not in workbook.sheet_names]:
            raise UsageError(f"{name} has no sheet {missing[0]!r}. Set input.sheets to some of: {sheet_list}.")
        if settings.sheets or len(workbook.sheet_names) == 1:
            return [read_sheet(title) for title in settings.sheets or workbook.sheet_names]
        candidates = {}
        for title in workbook.sheet_names:
            with suppress(UsageError):  # a sheet of text or charts
                candidates[title] = read_sheet(title)
    except fastexcel.FastExcelError as error:
        raise UsageError(f"{name} is truncated or damaged ({error}). Save it again.") from None

    match_counts = {
        title: options.aliases.count_matching_roles(table.header or []) for title, table in candidates.items()
    }
    best = [title for title, match_count in match_counts.items() if match_count == max(match_counts.values())]
    if len(best) != 1:
        raise UsageError(
            f"Cannot determine which sheet of {name} to read; it has {sheet_list}. Specify one or a list: "
            f"--set 'input.sheets={(best or workbook.sheet_names or ['NAME'])[0]}'"
        )
    return [candidates[best[0]]]


def _require_bounded_grid(name: str, workbook: zipfile.ZipFile, limiter: DecompressionLimiter) -> None:
    """Enforce MAX_WORKBOOK_CELLS. A sheet is loaded as a dense grid, so one distant cell could exhaust memory."""
    for member in workbook.infolist():
        width = height = 0
        for chunk in _overlap_chunks(limiter.read_chunks(workbook.open(member))):
            width = max([width, *map(_parse_column_letters, set(FILLED_COLUMN.findall(chunk)))])
            height = max([height, *map(int, set(FILLED_ROW.findall(chunk)))])
            require_width(name, width)
            if width * height > MAX_WORKBOOK_CELLS:
                raise UsageError(
                    f"A sheet of {name} spans more than {MAX_WORKBOOK_CELLS:,} cells, which is the limit. "
                    "Delete stray cells far from the table, or save it as CSV."
                )


def _overlap_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    tail = b""
    for chunk in chunks:
        yield tail + chunk
        tail = chunk[-200:]


def _parse_column_letters(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("@"), letters, 0)
