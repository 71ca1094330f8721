"""Parsing of the `--as-of` option."""

from contextlib import suppress
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from recpipe.base.errors import UsageError


def parse_as_of(text: str, timezone: str) -> datetime:
    """Return `text` as a UTC time. A date means the end of that day; a time without an offset is in `timezone`."""
    try:
        timestamp = datetime.fromisoformat(text.strip())
        with suppress(ValueError):
            timestamp = datetime.combine(date.fromisoformat(text.strip()), time.max)
        return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=ZoneInfo(timezone))).astimezone(UTC)
    except ValueError, OverflowError:
        raise UsageError(
            f"--as-of {text} is not a time. Write it as 2024-01-31, 2024-01-31T18:00 or 2024-01-31T18:00+01:00."
        ) from None
