"""Detects the separator, header and field count of a text file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from recpipe.base.errors import UsageError
from recpipe.sources import aliases
from recpipe.sources.limits import require_width
from recpipe.sources.settings import InputSettings

SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # in order of precedence
SUBSTITUTE_SEPARATOR = "\x1f"  # replaces multi-byte separators, which CSV parsers do not support
MAX_HEADER_LINES = 30  # lines searched for a header
SAMPLE_LINES = 60
SAMPLE_BYTES = 2**16
LISTED_ID = r"[^ \t,]+"

Row = list[str]


@dataclass(frozen=True)
class Layout:
    separator: str
    is_padded: bool  # a space follows each separator
    header: Row | None
    width: int
    skipped_line_count: int  # lines before the first row of data
    is_adjacency_list: bool = False  # each line is a user and then their items


def detect_layout(name: str, head: str, settings: InputSettings, column_aliases: aliases.ColumnAliases) -> Layout:
    lines = head.split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    separators = (
        [settings.separator] if settings.separator else [candidate for candidate in SEPARATORS if candidate in head]
    )
    rows_by_separator = {separator: [_split_fields(line, separator) for line in lines] for separator in separators}
    if " " in rows_by_separator and len(rows_by_separator) > 1 and _choose_separator(rows_by_separator) != " ":
        del rows_by_separator[" "]  # otherwise the words of a title could match as a header

    if settings.format == "lists" or (settings.format == "auto" and _are_adjacency_lists(lines)):
        return Layout(settings.separator or " ", False, None, 2, 0, is_adjacency_list=True)
    known_header = None if settings.header is False else _find_known_header(rows_by_separator, column_aliases)
    separator, first_line = known_header or _find_table_start(name, rows_by_separator)
    rows = rows_by_separator[separator]
    require_width(name, len(rows[first_line]))
    body = [row for row in rows[first_line + 1 :] if any(row)]
    has_header = settings.header
    if has_header is None:
        has_header = bool(known_header) or _is_header(
            rows[first_line], body, set().union(*(tiers[0] for tiers in column_aliases.list_tier_groups()))
        )
    is_padded = len(separator) == 1 and lines[first_line].count(separator + " ") >= len(rows[first_line]) - 1 > 0
    if not has_header:
        require_width(name, width := _compute_modal_width([rows[first_line], *body])[0])
        return Layout(separator, is_padded, None, width, first_line)
    require_width(name, width := _resolve_width(name, rows[first_line], body))
    return Layout(separator, is_padded, (rows[first_line] + [""] * width)[:width], width, first_line + 1)


def normalize_separator(data: bytes, separator: str) -> tuple[bytes, str]:
    """Return `data` rewritten with a single-byte separator, and that separator."""
    if separator == " ":
        while b"  " in data:
            data = data.replace(b"  ", b" ")
        return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" "), separator
    if len(separator.encode()) > 1:
        return data.replace(separator.encode(), SUBSTITUTE_SEPARATOR.encode()), SUBSTITUTE_SEPARATOR
    return data, separator


def _split_fields(line: str, separator: str) -> Row:
    data, delimiter = normalize_separator(line[: csv.field_size_limit()].encode(), separator)
    line = data.decode()
    if '"' not in line or delimiter == SUBSTITUTE_SEPARATOR:
        return [field.strip() for field in line.split(delimiter)]
    return [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _find_known_header(
    rows_by_separator: dict[str, list[Row]], column_aliases: aliases.ColumnAliases
) -> tuple[str, int] | None:
    """Return the separator and line index whose fields match the most roles, if they match at least two."""
    best, best_score = None, 1  # a single match may be a title, or an item named "book"
    for separator, rows in rows_by_separator.items():
        for line, row in enumerate(rows[:MAX_HEADER_LINES]):
            if len(row) > 1 and _is_data(row):
                break
            if len(row) > best_score and (score := column_aliases.count_matching_roles(row)) > best_score:
                best, best_score = (separator, line), score
    return best


def _is_data(row: Row) -> bool:
    """Return whether `row` has two numbers, which ends the header search. A preamble line has at most one."""
    return sum(bool(re.fullmatch(r"-?\d+(\.\d+)?", cell)) for cell in row) > 1


def _are_adjacency_lists(lines: Sequence[str]) -> bool:
    """Return whether `lines` have only ids, distinct first ids, and more varied lengths than a ragged table."""
    lists = [ids for line in lines if (ids := re.findall(LISTED_ID, line))]
    lengths = {len(ids) for ids in lists}
    return (
        len(lengths) >= (4 if re.search(r"[\t,]", "".join(lines)) else 2)
        and _compute_modal_width(lists)[1] < 0.8
        and len({ids[0] for ids in lists}) == len(lists)
        and all(re.search(r"\d", cell) and re.fullmatch(r"\w[\w-]*", cell) for ids in lists for cell in ids[:100])
    )


def _find_table_start(name: str, rows_by_separator: dict[str, list[Row]]) -> tuple[str, int]:
    """Return the separator, and the index of the first line that is not a title."""
    if separator := _choose_separator(rows_by_separator):
        rows = rows_by_separator[separator]
        width = _compute_modal_width(rows)[0]
        return separator, next((line for line, row in enumerate(rows) if not _is_title(row, width)), 0)
    if any(any(row[1:]) for rows in rows_by_separator.values() for row in rows):
        raise UsageError(
            f"The lines of {name} have differing numbers of fields, so it is not a table. If each line lists a user "
            "and then all their items, use --set input.format=lists; otherwise specify the separator with "
            "--set input.separator=CHARACTER."
        )
    raise UsageError(
        f"{name} has only one column, and at least two are required. If its fields have an unusual separator, "
        "specify it with --set input.separator=CHARACTER."
    )


def _is_title(row: Row, width: int) -> bool:
    """Return whether `row` is blank or a title. A single cell that could be an id is an incomplete data row."""
    if any(row[1:]):
        return False
    return not row[0] or " " in row[0] or (len(row) != width and not re.search(r"\d", row[0]))


def _choose_separator(rows_by_separator: dict[str, list[Row]]) -> str | None:
    shares = {separator: _compute_modal_width(rows)[1] for separator, rows in rows_by_separator.items()}
    # Titles and timestamps contain spaces, so any other separator that fits half of the rows takes precedence.
    candidates = [separator for min_share in (0.8, 0.5) for separator, share in shares.items() if share >= min_share]
    return min(candidates, key=lambda separator: separator == " ", default=None)


def _compute_modal_width(rows: Sequence[Row]) -> tuple[int, float]:
    """Return the most frequent field count above one, and the share of rows that have it."""
    widths = [len(row) for row in rows if any(row)]
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 1, 0.0
    width, count = counts.most_common(1)[0]
    return width, count / len(widths)


def _is_header(first: Row, body: Sequence[Row], primary_aliases: set[str]) -> bool:
    """Return whether `first` has no numbers, and has either a primary alias or no digits above a numeric column."""
    if any(re.fullmatch(r"[-+\d][\d.,:/ TZ+-]*", cell) for cell in first):
        return False
    for index, cell in enumerate(first):
        below = [row[index] for row in body if index < len(row) and row[index]]
        if aliases.normalize_name(cell) in primary_aliases and cell not in below:
            return True
        digits = sum(bool(re.search(r"\d", value)) for value in below)
        numbers = sum(bool(re.fullmatch(r"[-\d.,]+", value)) for value in below)
        if cell and (numbers if re.search(r"\d", cell) else digits) > 0.9 * len(below):
            return True
    return False


def _resolve_width(name: str, header: Row, body: Sequence[Row]) -> int:
    """Return the header's field count, adjusted for a trailing separator on the header or on the rows."""
    width, share = _compute_modal_width(body)
    if not share or any(len(row) == len(header) for row in body):
        return len(header)
    if not any(header[width:]) and not any(any(row[len(header) :]) for row in body):
        return width
    raise UsageError(
        f"The header of {name} has {len(header)} fields, but the rows below it have {width}. "
        "Name every column, and put quotes around values that contain the separator."
    )
