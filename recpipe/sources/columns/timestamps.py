"""Parses date strings, epoch numbers and spreadsheet serial dates as UTC timestamps."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.sources.columns.values import mask_value
from recpipe.sources.settings import InputSettings

TIMESTAMP_TYPE = pl.Datetime("us", "UTC")
UNAMBIGUOUS_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y", "%a, %d %B %Y"),
)
DATE_ORDERS = (("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"), ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"), ("%y/%m/%d",))
TIME_FORMATS = (  # whole seconds come first: they parse seven times faster than %.f
    *(
        separator + time_format + zone
        for separator in " T"
        for time_format in ("%H:%M:%S", "%H:%M:%S%.f", "%H:%M")
        for zone in ("", "%#z")
    ),
    *(" %H:%M:%S%.f %#z", " %H:%M:%S%.f UTC", " %H:%M:%S GMT", " %I:%M:%S %p", " %I:%M %p", ""),
)
SAMPLE_ROWS = 200
SPREADSHEET_EPOCH = 25_569  # the serial date of 1970-01-01
MIN_TIMESTAMP, MAX_TIMESTAMP = datetime(1000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)

DateOrder = tuple[str, ...]  # the strftime formats of day-first, month-first or year-first dates


def infer_date_order(cells: pl.Series, settings: InputSettings) -> DateOrder:
    """Return the one of DATE_ORDERS that fits `cells`, or () if no date depends on the order.

    One date such as 31/01/2024 determines the order. Raise UsageError if several orders fit, or if they are mixed.
    """
    if cells.dtype != pl.String or settings.time_format:
        return ()
    dates = cells.filter(cells.str.contains(r"^\d\d?[/-]\d"))
    if dates.is_empty():
        return ()
    prefixes = dates.str.slice(0, len("31/01/2024"))
    dates = dates.filter(prefixes.is_first_distinct() | prefixes.is_last_distinct())
    candidates = [(*_parse_with_formats(dates, order, "UTC"), order) for order in DATE_ORDERS]
    (best, best_formats, best_order), *others = sorted(candidates, key=lambda candidate: -candidate[0].count())
    for other, other_formats, _ in others:
        is_mixed = (other.is_not_null() & best.is_null()).any()
        differing_rows = best.ne_missing(other).arg_true()
        if is_mixed or (other.count() == best.count() and len(differing_rows)):
            problem = "Dates mix day-first and month-first order" if is_mixed else "The date order is ambiguous"
            raise UsageError(
                f"{problem}, as in {dates[differing_rows[0]]!r} in {cells.name}. Specify the format: "
                f"--set 'input.time_format={best_formats[0]}' or --set 'input.time_format={other_formats[0]}'"
            )
    return best_order


def parse_timestamps(cells: pl.Series, settings: InputSettings, date_order: DateOrder) -> tuple[pl.Series, pl.Series]:
    """Return the timestamps (null if missing or unparsable), and the mask of values outside the years 1000-9999."""
    numbers = pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        times = cells.dt.convert_time_zone("UTC").cast(TIMESTAMP_TYPE, strict=False)
    elif cells.dtype in (pl.Datetime, pl.Date):
        times = _localize_to_utc(cells.cast(pl.Datetime("us"), strict=False), settings.timezone)
    elif settings.time_format:
        times = _parse_text(cells.cast(pl.String), settings, date_order)
    elif cells.dtype == pl.String and not cells.str.contains(r"^[-+]?[\d.,\s]+([eE][-+]?\d+)?$").any():
        times = _parse_text(cells, settings, date_order)
    else:
        numbers = _parse_numbers(cells)
        times = _convert_numbers(numbers, settings.timezone)
        if cells.dtype == pl.String and numbers.null_count() > cells.null_count():
            times = times.fill_null(_parse_text(cells.set(numbers.is_not_null(), None), settings, date_order))
    is_in_range = (times > MIN_TIMESTAMP) & (times < MAX_TIMESTAMP)
    is_implausible = (numbers.is_not_null() | times.is_not_null()) & ~is_in_range.fill_null(False)
    if is_implausible.any():
        times = times.zip_with(~is_implausible, times.clear(len(times)))
    if times.count() < cells.count() / 2:
        raise UsageError(
            f"Most timestamps in {cells.name} cannot be parsed, such as one of the form "
            f"{mask_value(cells.filter(times.is_null()).drop_nulls()[0])!r}. Specify their format, for example "
            "--set 'input.time_format=%d/%m/%y %H:%M', or ignore the column: --set input.columns.timestamp=false"
        )
    return times, is_implausible


def _parse_numbers(cells: pl.Series) -> pl.Series:
    """Parse as integers if that is lossless, since Float64 cannot represent epoch nanoseconds exactly."""
    if cells.dtype != pl.String and not cells.dtype.is_integer():
        return cells.cast(pl.Float64, strict=False).fill_nan(None)
    integers = cells.cast(pl.Int64, strict=False)
    if integers.count() == cells.count():
        return integers
    text = cells.cast(pl.String)
    if (grouped := text.str.contains(r"^\d{1,3}([,.\s]\d{3}){2,}$").fill_null(False)).any():
        text = text.str.replace_all(r"\D", "").zip_with(grouped, text)
    floats = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_nan(None)
    return integers if integers.count() == floats.count() else floats


def _convert_numbers(numbers: pl.Series, timezone: str) -> pl.Series:
    """Convert all `numbers` with the unit that their median implies, so values in another unit become outliers."""
    sample = numbers.drop_nulls().gather_every(1 + numbers.count() // 10_000)
    median = abs(sample.quantile(0.5, "lower") or 0)
    for pattern, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 10**6)):
        if 19700101 * scale <= median <= 21001231 * scale:
            return _parse_with_format(numbers.cast(pl.Int64, strict=False).cast(pl.String), pattern, timezone)
    if 30_000 <= median <= 60_000 and (sample.quantile(0.1) or 0) > SPREADSHEET_EPOCH:
        seconds = ((numbers.cast(pl.Float64) - SPREADSHEET_EPOCH) * 86_400).round()
        return _localize_to_utc(_scale_to_microseconds(seconds, 10**6).cast(pl.Datetime("us")), timezone)
    if median >= 1e17:
        return _scale_to_microseconds(numbers // 1000, 1).cast(TIMESTAMP_TYPE)
    return _scale_to_microseconds(numbers, 10**6 if median < 1e11 else 10**3 if median < 1e14 else 1).cast(
        TIMESTAMP_TYPE
    )


def _scale_to_microseconds(numbers: pl.Series, scale: int) -> pl.Series:
    is_in_range = (numbers.cast(pl.Float64).abs() * scale < MAX_TIMESTAMP.timestamp() * 1e6).fill_null(False)
    return ((numbers if is_in_range.all() else numbers.set(~is_in_range, None)) * scale).round().cast(pl.Int64)


def _parse_text(text: pl.Series, settings: InputSettings, date_order: DateOrder) -> pl.Series:
    timezone = settings.timezone
    if settings.time_format:
        try:
            times = _parse_with_format(text, settings.time_format, timezone)
        except pl.exceptions.PolarsError as error:
            raise UsageError(f"input.time_format {settings.time_format!r} is not a valid format: {error}") from None
        return times.fill_null(
            _parse_with_formats(text.set(times.is_not_null(), None), UNAMBIGUOUS_DATE_FORMATS[:1], timezone)[0]
        )
    return _parse_with_formats(text, (*date_order, *UNAMBIGUOUS_DATE_FORMATS), timezone)[0]


def _parse_with_formats(text: pl.Series, date_formats: Sequence[str], timezone: str) -> tuple[pl.Series, list[str]]:
    """Parse the values that start with one of `date_formats`. Also return the full formats that matched."""
    times, used_formats = pl.repeat(None, len(text), dtype=TIMESTAMP_TYPE, eager=True), []
    for date_format in date_formats:
        rows = (
            text.str.contains(_build_date_regex(date_format)).arg_true()
            if times.count() < text.count()
            else pl.Series()
        )
        if rows.is_empty():
            continue
        sample = text.gather(rows.gather_every(1 + len(rows) // SAMPLE_ROWS))
        match_counts = {
            date_format + time_format: _parse_with_format(sample, date_format + time_format, timezone).count()
            for time_format in TIME_FORMATS
        }
        for pattern in sorted(match_counts, key=match_counts.__getitem__, reverse=True):  # most frequent format first
            is_all_rows = len(rows) == len(text)
            parsed = _parse_with_format(text if is_all_rows else text.gather(rows), pattern, timezone)
            if parsed.count():
                times, rows = parsed if is_all_rows else times.scatter(rows, parsed), rows.filter(parsed.is_null())
                used_formats.append(pattern)
            if rows.is_empty():
                break
    return times, used_formats


def _build_date_regex(date_format: str) -> str:
    """Return a regular expression for `date_format`. The parser alone would match %Y to the 01 of 01/02/24."""
    fields = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?", ".": r"\."}
    return "^" + re.sub(r"%.|\.", lambda match: fields.get(match[0], "[A-Za-z]+"), date_format) + r"(\D|$)"


def _parse_with_format(text: pl.Series, pattern: str, timezone: str) -> pl.Series:
    times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    if times.dtype == pl.Datetime("us", None):
        return _localize_to_utc(times, "UTC" if pattern.endswith(("UTC", "GMT", "Z", "%s")) else timezone)
    return times.cast(TIMESTAMP_TYPE)


def _localize_to_utc(naive: pl.Series, timezone: str) -> pl.Series:
    """Convert from `timezone`. At a DST change, a repeated hour is the earlier; a skipped one has the old offset."""
    if timezone == "UTC":
        return naive.cast(TIMESTAMP_TYPE)
    local = naive.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
    if local.null_count() > naive.null_count():
        later = naive.dt.offset_by("1h").dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
        local = local.fill_null(later)
    return local.dt.convert_time_zone("UTC")
