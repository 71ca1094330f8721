"""The reader for delimited text: a table, or adjacency lists with a user and their items on each line."""

import csv
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from recpipe.base.errors import UsageError
from recpipe.sources.files.layout import (
    LISTED_ID,
    SAMPLE_BYTES,
    SUBSTITUTE_SEPARATOR,
    Layout,
    detect_layout,
    normalize_separator,
)
from recpipe.sources.limits import CHUNK_BYTES, make_field_size_error, require_short_fields
from recpipe.sources.protocol import ScanOptions
from recpipe.sources.raw_table import (
    WHITESPACE,
    RawTable,
    make_nulls,
    make_row_numbers,
    make_truncation_error,
    trim_whitespace,
)
from recpipe.sources.threads import map_in_threads

BLOCK_BYTES = 2 * CHUNK_BYTES  # bounds the memory that unselected columns use
FIXED_WIDTH_ROWS = 20


class _SelectedColumns(NamedTuple):
    required: list[str]
    optional: list[str]  # exempt from the limit on a field's size


def read_delimited(name: str, data: bytes, options: ScanOptions) -> RawTable:
    """Read `data`, which is UTF-8 with LF line endings."""
    start = data[: data.find(b"\n", SAMPLE_BYTES) + 1 or None]
    layout = detect_layout(name, start.decode(), options.settings, options.aliases)
    data, delimiter = normalize_separator(start if options.is_preview else data, layout.separator)
    if layout.is_adjacency_list:
        return _read_adjacency_lists(name, data, LISTED_ID if delimiter == " " else rf"[^\x{ord(delimiter):02x}]+")
    if layout.is_padded:
        data = data.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())
    offset = 0
    for _ in range(layout.skipped_line_count):
        offset = data.find(b"\n", offset) + 1 or len(data)

    selected_columns = _SelectedColumns(
        list(map(str, options.aliases.select_columns(layout.header, layout.width))),
        list(map(str, options.aliases.select_optional_columns(layout.header, layout.width))),
    )
    is_quoted = delimiter != SUBSTITUTE_SEPARATOR and data.find(b'"', offset) >= 0

    def parse_span(span: slice) -> pl.DataFrame:
        return _parse_block(name, memoryview(data)[span], delimiter, layout.width, selected_columns, is_quoted)

    rows = pl.concat(map_in_threads(parse_span, [slice(offset, None)] if is_quoted else _split_blocks(data, offset)))
    if not options.is_preview and not data.endswith(b"\n") and rows.height:
        _require_complete_last_row(name, data, rows, delimiter, layout.width)
    if not options.is_preview and is_quoted and rows.height < data.count(b"\n", offset) + (not data.endswith(b"\n")):
        _require_paired_quotes(name, data, offset, delimiter, layout)

    rows = rows.with_columns(row=make_row_numbers(rows.height, layout.skipped_line_count + 1))
    if not rows["filled"].all():
        rows = rows.filter("filled")
    if rows.is_empty():
        raise UsageError(f"{name} has a header but no rows. Export it again, or remove it from the input.")
    null_column = pl.Series(dtype=pl.Null).clear(rows.height)
    cells = pl.DataFrame(
        {column: rows.get_column(column, default=null_column) for column in map(str, range(layout.width))}
    )
    ragged = rows["ragged"]
    if delimiter == SUBSTITUTE_SEPARATOR:
        ragged = ragged.str.replace_all(SUBSTITUTE_SEPARATOR, layout.separator, literal=True)
    return RawTable(name, layout.header, cells, rows["row"], ragged)


def _read_adjacency_lists(name: str, data: bytes, id_pattern: str) -> RawTable:
    """Return one row per item. A user without items gets a row with a null item, so that the line is counted."""
    lines = pl.Series([data.decode()]).str.split("\n").explode().str.strip_chars(WHITESPACE)
    fields = pl.col("ids")
    pairs = (
        pl.DataFrame({"row": make_row_numbers(len(lines)), "ids": lines.str.extract_all(id_pattern)})
        .filter(fields.list.len() > 0)
        .select("row", user=fields.list.first(), item=fields.list.slice(1))
        .explode("item", empty_as_null=True)
    )
    cells = pl.DataFrame([trim_whitespace(pairs["user"]), trim_whitespace(pairs["item"])])
    require_short_fields(name, cells)
    return RawTable(name, None, cells, pairs["row"], make_nulls(pairs.height))


def _split_blocks(data: bytes, start: int) -> Iterator[slice]:
    """Yield at least one slice of `data`, each of complete lines and about BLOCK_BYTES long."""
    while (end := data.find(b"\n", start + BLOCK_BYTES) + 1) and end < len(data):
        yield slice(start, end)
        start = end
    yield slice(start, None)


def _parse_block(
    name: str, block: memoryview, delimiter: str, width: int, selected_columns: _SelectedColumns, is_quoted: bool
) -> pl.DataFrame:
    """Return one row per record: `selected_columns`, `filled` (any field has a value) and `ragged` (its text)."""
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    if not is_quoted and (regular := _parse_regular_block(bytes(block), delimiter, schema)) is not None:
        return _select_cells(name, regular, selected_columns, _has_padding(block, delimiter))

    ragged: dict[int, str] = {}

    def record_ragged_row(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    try:
        batches = arrow_csv.open_csv(
            pa.BufferReader(block or b"\n"),
            # Row numbers are known only on one thread.
            arrow_csv.ReadOptions(column_names=list(schema), use_threads=False, block_size=BLOCK_BYTES),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=is_quoted and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=record_ragged_row,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(schema, pa.string()), check_utf8=False),
        )
        parts = [_select_cells(name, pl.DataFrame(batch), selected_columns) for batch in batches]
    except pa.ArrowInvalid:  # a record is larger than a block
        raise make_field_size_error(name) from None
    rows = pl.concat(parts or [_select_cells(name, pl.DataFrame(schema=schema), selected_columns)])
    if not ragged:
        return rows
    position = pl.int_range(rows.height + len(ragged), eager=True).alias("position")
    ragged_rows = pl.DataFrame({"position": list(ragged), "ragged": list(ragged.values())})
    ragged_rows = ragged_rows.with_columns(
        filled=pl.col("ragged").str.strip_chars(f'{WHITESPACE}"`\x1a{delimiter}') != ""
    )
    rows = rows.with_columns(position.filter(~position.is_in(list(ragged))))
    return pl.concat([rows, ragged_rows], how="diagonal").sort("position").drop("position")


def _parse_regular_block(block: bytes, delimiter: str, schema: dict[str, Any]) -> pl.DataFrame | None:
    """Parse an unquoted block with polars, the fast path. Return None if any line has the wrong field count.

    polars rejects a long row, and the separator count then reveals a short one.
    """
    if not block.endswith(b"\n"):
        block += b"\n"  # otherwise polars ignores a trailing separator
    lines, separators = (
        np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)) for character in ("\n", delimiter)
    )
    if separators != lines * (len(schema) - 1):
        return None
    try:
        rows = pl.read_csv(block, has_header=False, separator=delimiter, quote_char=None, schema=schema)
    except pl.exceptions.PolarsError, OSError:
        return None
    return rows if rows.height == lines else None


def _has_padding(block: memoryview, delimiter: str) -> bool:
    """Return whether an unquoted field may start or end with whitespace. Scanning bytes is faster than trimming."""
    data = np.frombuffer(block, np.uint8)
    is_boundary = (data == ord(delimiter)) | (data == ord("\n"))
    is_space = (data <= ord(" ")) & ~is_boundary
    is_adjacent = (is_space[1:] & is_boundary[:-1]).any() or (is_space[:-1] & is_boundary[1:]).any()
    return bool(is_adjacent or is_space[:1].any() or is_space[-1:].any() or (data == 0xA0).any())


def _select_cells(
    name: str, rows: pl.DataFrame, selected_columns: _SelectedColumns, is_padded: bool = True
) -> pl.DataFrame:
    require_short_fields(name, rows.select(selected_columns.required))
    cells = rows.select(*selected_columns.required, *selected_columns.optional)
    if is_padded:
        cells = pl.DataFrame([trim_whitespace(column) for column in cells])
    filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    if len(empty_indices := (~filled).arg_true()):
        has_other_values = rows[empty_indices].select(
            pl.any_horizontal(pl.all().str.strip_chars(WHITESPACE).fill_null("") != "")
        )
        filled = filled.scatter(empty_indices, has_other_values.to_series())
    return cells.with_columns(filled=filled, ragged=make_nulls(cells.height))


def _require_complete_last_row(name: str, data: bytes, rows: pl.DataFrame, delimiter: str, width: int) -> None:
    """Raise UsageError if the last line, which has no line break, is truncated.

    It is truncated if it lacks fields or a closing quote, or is too short for a fixed-width last column.
    """
    line = data[data.rfind(b"\n") + 1 :].decode()
    is_short = rows["ragged"][-1] and len(next(csv.reader([line[:SAMPLE_BYTES]], delimiter=delimiter))) < width
    ending = line.rsplit(delimiter, 1)[-1]
    has_open_quote = line.count('"') % 2 and f'{delimiter}"' in line and not line.endswith('"')
    previous_endings = [field.rsplit(delimiter.encode(), 1)[-1] for field in data[-SAMPLE_BYTES:].split(b"\n")[1:-1]]
    lengths = {len(field) for field in previous_endings[1:]}
    is_cut_short = (
        len(previous_endings) >= FIXED_WIDTH_ROWS and len(lengths) == 1 and 0 < len(ending.encode()) < min(lengths) > 5
    )
    if rows["filled"][-1] and (is_short or has_open_quote or is_cut_short):
        raise make_truncation_error(name, data.count(b"\n") + 1)


def _require_paired_quotes(name: str, data: bytes, offset: int, delimiter: str, layout: Layout) -> None:
    """Raise UsageError if a multi-line value results from a stray quote that merges several rows."""
    (lines := io.BytesIO(data)).seek(offset)
    reader = csv.reader(map(bytes.decode, lines), delimiter=delimiter, strict=True)
    parsed_line_count = 0
    try:
        for row in reader:
            if reader.line_num > parsed_line_count + 1 and _is_several_rows(row, delimiter, layout.width):
                break
            parsed_line_count = reader.line_num
        else:
            return
    except csv.Error:
        pass
    raise UsageError(
        f"Line {layout.skipped_line_count + parsed_line_count + 1:,} of {name} has a stray quote, which would merge it "
        'with the next rows. Remove it, or quote the whole value and double the inner quote ("12"" pizza").'
    )


def _is_several_rows(row: list[str], delimiter: str, width: int) -> bool:
    """Return whether a value has as many separators as its lines would have as rows. Prose has a space after each."""
    return len(row) != width or any(
        cell.count(delimiter) == cell.count("\n") * (width - 1) > 0 and delimiter + " " not in cell for cell in row
    )
