"""The reader for JSON Lines or one array of objects. Numbers are read as text, so that ids keep every digit."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.sources.aliases import ColumnAliases
from recpipe.sources.limits import require_short_fields, require_width
from recpipe.sources.raw_table import RawTable, make_truncation_error, trim_whitespace

BATCH_ROWS = 50_000
_decode_json = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode

Record = dict[str, Any]


def read_json(name: str, data: bytes, aliases: ColumnAliases) -> RawTable:
    """Return one column per key, in order of first appearance. Nested keys are joined with a dot."""
    records = (
        _iter_array_records(name, data) if data[:1000].lstrip().startswith(b"[") else _iter_line_records(name, data)
    )
    keys: dict[str, None] = {}
    batches = []
    while batch := list(islice(records, BATCH_ROWS)):
        keys |= dict.fromkeys(key for _, record, _ in batch for key in record)
        require_width(name, len(keys))
        header = list(keys)
        try:
            columns = {
                str(index): _build_text_column([row[1].get(header[index]) for row in batch])
                for index in aliases.select_columns(header, len(keys))
            }
            "".join(header).encode()  # raises if a key has an unpaired surrogate escape
        except UnicodeError, TypeError:
            raise UsageError(
                f"{name} has a list of objects or an invalid Unicode escape in place of a value, between rows "
                f"{batch[0][0]:,} and {batch[-1][0]:,}. Write one user and one item on each line."
            ) from None
        require_short_fields(name, pl.DataFrame(columns))
        for index in aliases.select_optional_columns(header, len(keys)):
            with suppress(UnicodeError, TypeError):
                columns[str(index)] = _build_text_column([row[1].get(header[index]) for row in batch])
        rows, _, invalid_lines = zip(*batch, strict=True)
        batches.append(
            pl.DataFrame(
                columns | {"row": pl.Series(rows, dtype=pl.Int32), "ragged": _build_text_column(invalid_lines)}
            )
        )
    if not keys:
        raise UsageError(f"No line of {name} is a valid JSON object. Write one object on each line, or one array.")
    table = pl.concat(batches, how="diagonal")
    cells = table.with_columns(pl.lit(None).alias(str(index)) for index in range(len(keys)) if str(index) not in table)
    cells = cells.select(str(index) for index in range(len(keys)))
    return RawTable(name, list(keys), cells, table["row"], table["ragged"])


def _iter_line_records(name: str, data: bytes) -> Iterator[tuple[int, Record, str | None]]:
    """Yield (line number, record, None), or (line number, {}, text) for an invalid line. Skip comments."""
    for row_number, line in enumerate(io.BytesIO(data), 1):
        if (text := line.decode().strip().removesuffix(",")) and not text.startswith(("#", "//", "`")):
            try:
                yield row_number, _flatten_record(_decode_json(text)), None
            except ValueError, AttributeError, RecursionError:
                if not line.endswith(b"\n"):
                    raise make_truncation_error(name, row_number) from None
                yield row_number, {}, text


def _iter_array_records(name: str, data: bytes) -> Iterator[tuple[int, Record, str | None]]:
    try:
        for row_number, record in enumerate(_decode_json(data.decode()), 1):
            yield (
                (row_number, _flatten_record(record), None)
                if isinstance(record, dict)
                else (row_number, {}, repr(record))
            )
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is truncated, or is not valid JSON ({error}). Export it again.") from None


def _flatten_record(record: Record) -> Record:
    if dict not in map(type, record.values()):
        return record
    flat: Record = {}
    for key, value in record.items():
        flat |= (
            {f"{key}.{inner_key}": inner_value for inner_key, inner_value in _flatten_record(value).items()}
            if type(value) is dict
            else {key: value}
        )
    return flat


def _build_text_column(values: Any) -> pl.Series:
    if bool in map(type, values):
        values = [str(int(value)) if type(value) is bool else value for value in values]
    if list in map(type, values):  # such as genres
        values = ["|".join(value) if type(value) is list else value for value in values]
    return trim_whitespace(pl.Series(values, dtype=pl.String))
