"""Parsers for ids, numbers, event types, labels and availability."""

import re
from collections.abc import Sequence

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.sources.raw_table import RawTable, trim_whitespace

PLACEHOLDER_PATTERN = r"(?i)^(na|#?n/a|<na>|nan|nat|null|none|\\N|-)$"
# Case-sensitive, since Nan and Nil are also names.
NULL_MARKERS = (
    *("NULL", "Null", "null", "(null)", "(NULL)", "<null>", "<NULL>", "[null]", "[NULL]", r"\N", r"\\N", "nil", "-"),
    *("None", "none", "NONE", "(none)", "NaN", "nan", "NAN", "NaT", "<NA>", "N/A", "n/a", "#N/A", "#NULL!"),
    *("undefined", "(not set)", "(blank)", "<nil>"),
)
AMBIGUOUS_NULL_MARKERS = [
    spelling
    for word in ("na", "unknown", "missing", "anonymous", "guest")
    for spelling in (word, word.upper(), word.title())
]
WHOLE_FLOAT_PATTERN, SCIENTIFIC_PATTERN = r"^-?[0-9]+\.0+$", r"^\d[.,]\d+[eE]\+[1-9]\d$"
MIN_NUMERIC_SHARE = 0.9  # the share of numeric ids from which a column is treated as numeric
# With either decimal mark, the other mark may group thousands.
NUMBER_PATTERNS = {
    ".": r"^[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?$",
    ",": r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?$",
}
_POSITIVE_LABELS = "true t yes y positive pos like liked up thumbsup upvote click clicked"
_NEGATIVE_LABELS = "false f no n negative neg dislike disliked down thumbsdown downvote noclick notclicked"
_LABELS = dict.fromkeys(_POSITIVE_LABELS.split(), 1.0) | dict.fromkeys(_NEGATIVE_LABELS.split(), 0.0)
_AVAILABLE = "true t yes y available instock active limitedavailability lowstock preorder backorder"
_UNAVAILABLE = "false f no n unavailable notavailable outofstock soldout inactive discontinued withdrawn"
AVAILABILITY = {word: words is _AVAILABLE for words in (_AVAILABLE, _UNAVAILABLE) for word in words.split()}


def get_column_text(table: RawTable, index: int) -> pl.Series:
    """Return column `index` as text. A whole float loses its ".0": pandas stores nullable integers as floats."""
    cells, location = table.get_column(index), f"{table.get_column_name(index)} of {table.name}"
    if cells.dtype == pl.String:
        return cells
    if cells.dtype == pl.List(pl.String):  # such as genres
        return trim_whitespace(cells.list.join("|"))
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        if (cells.abs() >= 2 ** (53 if cells.dtype == pl.Float64 else 24)).any():
            raise UsageError(
                f"{location} holds floating-point numbers too large to be exact, so different ids may have merged. "
                "Export the column as text or integers."
            )
        return cells.cast(pl.String).zip_with(cells % 1 != 0, cells.cast(pl.Int64).cast(pl.String))
    if cells.dtype.is_decimal():
        return cells.cast(pl.String).str.replace(r"\.0+$", "")
    try:
        text = cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise UsageError(f"{location} holds values of type {cells.dtype}. Export it as text or numbers.") from None
    return text if cells.dtype.is_integer() else trim_whitespace(text)


def parse_ids(text: pl.Series, role: str) -> pl.Series:
    """Return ids as written, with null for null markers. In a column of numeric ids, 17850.0 becomes 17850."""
    ids = _normalize_numeric_ids(replace_null_markers(text), role)
    is_ambiguous = ids.is_in(AMBIGUOUS_NULL_MARKERS).fill_null(False)
    if not is_ambiguous.any():
        return ids
    # NA is also a name. It is a null marker only if it is over twice as frequent as every other id.
    max_count = ids.filter(~is_ambiguous).drop_nulls().unique_counts().max() or 1
    counts = ids.filter(is_ambiguous).alias("marker").value_counts()
    markers = counts.filter(pl.col("count") > 2 * pl.lit(max_count))["marker"]
    return ids.set(ids.is_in(markers.implode()).fill_null(False), None)


def replace_null_markers(text: pl.Series) -> pl.Series:
    """Return `text` with null in place of each of NULL_MARKERS."""
    is_marker = text.is_in(NULL_MARKERS).fill_null(False)
    return text.set(is_marker, None) if is_marker.any() else text


def mask_value(value: object) -> str:
    """Return the format of `value`, with 9 for each digit and x for each letter. A cell may hold a user id."""
    return re.sub(r"[^\W\d]", "x", re.sub(r"\d", "9", str("" if value is None else value)[:30]))


def _normalize_numeric_ids(text: pl.Series, role: str) -> pl.Series:
    sample = replace_placeholders(text.gather_every(1 + len(text) // 1000))
    if sample.str.contains(r"^-?[0-9]").sum() < sample.count() / 2:
        return text
    non_integers = text.filter(text.cast(pl.Int64, strict=False).is_null())  # faster than a regular expression
    non_integers = non_integers.filter(~non_integers.str.contains(r"^-?[0-9]+$"))
    if non_integers.is_empty():
        return text
    non_null = replace_placeholders(non_integers).drop_nulls()
    is_whole_float, rounded = (
        non_null.str.contains(WHOLE_FLOAT_PATTERN),
        non_null.filter(non_null.str.contains(SCIENTIFIC_PATTERN)),
    )
    if len(non_null) - is_whole_float.sum() - len(rounded) > (1 - MIN_NUMERIC_SHARE) * (
        text.count() - len(non_integers) + len(non_null)
    ):
        return text
    if len(rounded):
        raise UsageError(
            f"{len(rounded):,} {role} id(s) have been rounded to the form {mask_value(rounded[0]).replace('x', 'E')}, "
            "as spreadsheets do to long numbers, so different ids may have merged. Export the column as text."
        )
    if is_whole_float.any():
        text = text.zip_with(
            ~text.str.contains(WHOLE_FLOAT_PATTERN), text.str.strip_chars_end("0").str.strip_suffix(".")
        )
    if len(non_null) == len(non_integers):
        return text
    return text.zip_with(text.eq_missing("NA"), replace_placeholders(text))


def replace_placeholders(cells: pl.Series) -> pl.Series:
    """Replace NaN, and text such as NA or null, with null."""
    if cells.dtype.is_float():
        return cells.fill_nan(None)
    if cells.dtype != pl.String:
        return cells
    is_placeholder = cells.str.contains(PLACEHOLDER_PATTERN).fill_null(False)
    return cells.set(is_placeholder, None) if is_placeholder.any() else cells


def try_cast_to_integers(cells: pl.Series) -> pl.Series:
    """Return `cells` as Int64 if every value is an integer, which skips format detection; otherwise unchanged."""
    if cells.dtype != pl.String or cells.head(100).cast(pl.Int64, strict=False).count() < cells.head(100).count():
        return cells
    integers = cells.cast(pl.Int64, strict=False)
    return integers if integers.count() == cells.count() else cells


def parse_numbers(cells: pl.Series, decimal: str, dtype: type[pl.DataType] = pl.Float32) -> pl.Series:
    """Parse `cells` with the decimal mark `decimal`. A value that is not a finite number becomes null."""
    if cells.dtype == pl.String:
        cells = _parse_number_text(cells, decimal)
    value = pl.first().cast(pl.Float64).cast(dtype)
    # Minus zero becomes zero, so that equal rows have equal bytes.
    finite = pl.when(value == 0).then(value.abs()).when(value.is_finite()).then(value)
    return cells.to_frame().select(finite).to_series()


def parse_amounts(cells: pl.Series, decimal: str | None, dtype: type[pl.DataType] = pl.Float32) -> pl.Series:
    """Parse numbers that may have a currency, such as `$1,299.00`. If the decimal mark is ambiguous, all are null."""
    if cells.dtype != pl.String:
        return parse_numbers(cells, ".", dtype)
    distinct = cells.unique().drop_nulls()
    text = distinct.str.replace_all(r"\s*(\p{Sc}|\b(USD|EUR|GBP|CHF|JPY|CAD|AUD)\b)\s*", "")
    try:
        numbers = parse_numbers(text, decimal or infer_decimal_mark([text]), dtype)
    except UsageError:
        return pl.repeat(None, len(cells), dtype=dtype, eager=True)
    return cells.replace_strict(distinct, numbers, default=None, return_dtype=dtype).cast(dtype)


def _parse_number_text(cells: pl.Series, decimal: str) -> pl.Series:
    if decimal == "." and (floats := cells.cast(pl.Float64, strict=False)).count() == cells.count():
        return floats
    distinct = cells.unique().drop_nulls()
    text = _normalize_digits(distinct)
    digits = text.str.replace_all("," if decimal == "." else ".", "", literal=True).str.replace(",", ".")
    numbers = digits.cast(pl.Float64, strict=False).set(~text.str.contains(NUMBER_PATTERNS[decimal]), None)
    return cells.replace_strict(distinct, numbers, default=None, return_dtype=pl.Float64)


def infer_decimal_mark(columns: Sequence[pl.Series]) -> str:
    """Return the decimal mark that unambiguous values imply: 4,5 implies a comma, and 1,234 implies neither."""
    columns = [column for column in columns if column.dtype == pl.String]
    if not any(column.str.contains(r",|\.\d{3}").any() for column in columns):
        return "."
    texts = [_normalize_digits(column.unique().drop_nulls()).sort() for column in columns]
    text = pl.concat(texts).alias(" and ".join(column.name for column in columns))
    fits_point, fits_comma = text.str.contains(NUMBER_PATTERNS["."]), text.str.contains(NUMBER_PATTERNS[","])
    point_count, comma_count = (fits_point & ~fits_comma).sum(), (fits_comma & ~fits_point).sum()
    if point_count or comma_count:
        return "." if point_count >= comma_count else ","
    ambiguous = text.filter(fits_point & text.str.contains("[.,]"))
    # 4.000 and 3.500 have three decimals, but 1.200 in a column that also has 3 may mean 1200.
    has_mixed_forms = any(
        values.str.contains(r"^\d+\.\d{3}$").any() and values.str.contains(r"^\d+$").any() for values in texts
    )
    if has_mixed_forms or ambiguous.str.contains(",").any():
        raise UsageError(
            f"Numbers of the form {mask_value(ambiguous[0])} in {ambiguous.name} could have a decimal mark or a "
            "thousands separator. Specify the decimal mark: --set input.decimal=. or --set input.decimal=,"
        )
    return "."


def parse_event_types(text: pl.Series) -> pl.Series:
    """Normalize event types to lower-case NFKC, so that View and view are equal."""
    distinct = text.unique().drop_nulls()
    labels = distinct.str.normalize("NFKC").str.to_lowercase()
    return text.replace_strict(distinct, labels, default=None, return_dtype=pl.String)


def parse_availability(text: pl.Series, location: str) -> pl.Series:
    """Parse yes/no words and stock counts as Booleans. `location` names the file in an error."""
    words = replace_placeholders(text).str.to_lowercase().str.replace_all(r"[ _-]", "")
    flags = words.replace_strict(AVAILABILITY, default=None, return_dtype=pl.Boolean).fill_null(
        parse_numbers(text, ".") > 0
    )
    if len(unknown := text.filter(words.is_not_null() & flags.is_null())):
        raise UsageError(
            f"Cannot determine whether {unknown[0]!r} in {location} means that an item is available. "
            "Use yes, no or a stock count, or ignore the column: --set input.item_columns.available=false"
        )
    return flags


def _normalize_digits(text: pl.Series) -> pl.Series:
    """Convert digits and minus signs to ASCII, and remove spaces or apostrophes that group thousands."""
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)
    return text.str.replace_all(r"[ '’](\d{3})\b", "$1")


def parse_labels(text: pl.Series) -> pl.Series:
    """Return each label as a number, of which those above 0 are positive; null if it is blank or unknown."""
    distinct_text = text.unique().drop_nulls()
    words = distinct_text.str.to_lowercase().str.replace_all(r"[ _-]", "")
    labels = words.replace_strict(_LABELS, default=None, return_dtype=pl.Float32)
    labels = labels.fill_null(parse_numbers(distinct_text.str.replace(",", ".", literal=True), "."))
    return text.replace_strict(distinct_text, labels, default=None, return_dtype=pl.Float32)
