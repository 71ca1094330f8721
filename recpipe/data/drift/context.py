"""The input and the result of a drift check."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from recpipe.data.profile import Profile

MIN_DAILY_COUNT = 20  # rows or ids; below this, an empty day is plausible by chance


@dataclass(frozen=True)
class DriftCheckContext:
    new: Profile
    old: Profile
    clock: datetime  # in the log's zone: --as-of, else now for a scheduled run, else the newest event
    scheduled: bool


class CheckMeasurement(NamedTuple):
    passed: bool
    observed: str
    allowed: str
    detail: str  # the likely cause and the fix, shown on failure
    is_measured: bool = True


def format_names(names: list[str]) -> str:
    """Join the first five `names`, followed by the count of the rest."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "") or "none"
