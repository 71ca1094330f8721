"""Selects the baseline profile and runs the drift checks against it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, NamedTuple

from recpipe.data.drift import content_checks, volume_checks
from recpipe.data.drift.context import CheckMeasurement, DriftCheckContext
from recpipe.data.drift.settings import CHECKS, Check
from recpipe.data.profile import Profile

CHECK_FUNCTIONS: dict[str, Callable[[DriftCheckContext, float], CheckMeasurement | None]] = {
    "swapped_ids": content_checks.check_swapped_ids,
    "id_overlap": content_checks.check_id_overlap,
    "new_ids": content_checks.check_new_ids,
    "columns": content_checks.check_columns,
    "other_columns": content_checks.check_other_columns,
    "null_rates": content_checks.check_null_rates,
    "user_flood": partial(content_checks.check_id_concentration, "user"),
    "item_flood": partial(content_checks.check_id_concentration, "item"),
    "volume": volume_checks.check_volume,
    "growth": volume_checks.check_growth,
    "lost_days": volume_checks.check_lost_days,
    "freshness": volume_checks.check_freshness,
    "missing_days": volume_checks.check_missing_days,
    "partial_day": volume_checks.check_partial_day,
    "rating_drift": content_checks.check_rating_drift,
    "popularity_drift": content_checks.check_popularity_drift,
}


class Outcome(NamedTuple):
    check: str
    severity: Literal["fail", "warn"]
    measurement: CheckMeasurement


def run_drift_checks(
    new: Profile,
    published: Iterable[Profile],
    settings: Mapping[str, Check],
    clock: datetime,
    *,
    is_clock_as_of: bool = False,
    scheduled: bool = False,
) -> Iterator[Outcome]:
    """Yield the outcome of each applicable check.

    `published` is ordered newest first. `is_clock_as_of` is true if `clock` is the value of --as-of.
    """
    old, checks = _select_baseline(new, published, clock if is_clock_as_of else None, scheduled)
    for name in checks:
        override, (severity, threshold) = settings.get(name, Check()), CHECKS[name]
        severity, threshold = (
            override.severity or severity,
            threshold if override.threshold is None else override.threshold,
        )
        if severity != "off" and (
            measurement := CHECK_FUNCTIONS[name](DriftCheckContext(new, old, clock, scheduled), threshold)
        ):
            yield Outcome(name, severity if old.rows and measurement.is_measured else "warn", measurement)


def check_catalogue_coverage(coverage: float, is_dated: bool, settings: Mapping[str, Check]) -> Iterator[Outcome]:
    """Compare `coverage` with its threshold, which is halved if the log has no times to select recent events by."""
    name = "catalogue_coverage"
    check, (severity, threshold) = settings.get(name, Check()), CHECKS[name]
    if check.threshold is not None:
        threshold = check.threshold
    elif not is_dated:
        threshold /= 2
    if (severity := check.severity or severity) != "off":
        observed = f"{coverage:.0%} of the {'recent ' if is_dated else ''}events are of items in the catalogue"
        detail = (
            "Only its items are recommended. Check that input.items is complete and writes ids as the log does, "
            f"or lower validate.checks.{name}.threshold."
        )
        yield Outcome(
            name, severity, CheckMeasurement(coverage >= threshold, observed, f"at least {threshold:.0%}", detail)
        )


def _select_baseline(
    new: Profile, published: Iterable[Profile], as_of: datetime | None, scheduled: bool
) -> tuple[Profile, Iterable[str]]:
    """Return the latest published profile that is not newer than this run, and the names of the applicable checks."""
    newer = None
    for old in published:
        if not (old.newest and new.newest) or (scheduled and not as_of):
            return old, CHECK_FUNCTIONS
        # Randomly missing rows move the last event slightly earlier, so allow one day of tolerance.
        limit = as_of or datetime.fromisoformat(new.newest) + timedelta(days=1)
        if datetime.fromisoformat(old.newest) <= limit:
            return old, CHECK_FUNCTIONS
        newer = old
    if newer and not as_of:  # an older extract: check only that it is the same dataset
        return newer, ("id_overlap",)
    return Profile(), ("user_flood", "item_flood")
