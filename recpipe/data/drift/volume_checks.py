"""Drift checks of total and daily row counts."""

from datetime import date, timedelta

from recpipe.data.drift.context import MIN_DAILY_COUNT, CheckMeasurement, DriftCheckContext, format_names


def check_volume(context: DriftCheckContext, minimum: float) -> CheckMeasurement:
    row_count, expected_count = context.new.rows, _compute_expected_rows(context)
    observed = f"{row_count:,} rows after {expected_count:,} ({row_count / expected_count:.0%})"
    return CheckMeasurement(
        row_count >= minimum * expected_count,
        observed,
        f"at least {minimum:.0%}",
        "The extract looks incomplete, or a new filter or rule excludes more rows.",
    )


def check_growth(context: DriftCheckContext, maximum: float) -> CheckMeasurement:
    """Limit the growth of the row count, excluding rows on days after the earlier log's last day."""
    new, old = context.new, context.old
    row_count = new.rows - sum(new.get_row_count(day) for day in new.day_range if old.days and day > old.last_day)
    observed = f"{row_count / old.rows:.0%} of the earlier rows" + (
        ", besides new days" if old.days and new.days else ""
    )
    return CheckMeasurement(
        row_count <= maximum * old.rows, observed, f"at most {maximum:.0%}", "Some files may be in the log twice."
    )


def check_lost_days(context: DriftCheckContext, maximum: float) -> CheckMeasurement | None:
    """Count the days that lost over half their rows. The first day is skipped: a rolling window truncates it."""
    new, old = context.new, context.old
    if not (new.days and old.days):
        return None
    shared_days = (day for day in old.day_range if new.day_range.start < day <= _get_last_complete_day(context))
    lost = [
        day
        for day in shared_days
        if old.get_row_count(day) >= MIN_DAILY_COUNT and new.get_row_count(day) < old.get_row_count(day) / 2
    ]
    detail = "Events of the earlier log are missing. Check for a missing or truncated daily file."
    return CheckMeasurement(
        len(lost) <= maximum, f"{_format_days(lost)} lost over half their rows", f"at most {maximum:g} days", detail
    )


def check_freshness(context: DriftCheckContext, minimum: float) -> CheckMeasurement | None:
    new, old = context.new, context.old
    if not context.scheduled:
        return None
    allowed, detail = f"at least {minimum:g}", "A scheduled run requires new events. Refresh the extract."
    if not (new.newest and old.newest):
        has_changed = new.content != old.content
        return CheckMeasurement(
            has_changed or not minimum, f"the log has {'' if has_changed else 'not '}changed", "a change", detail
        )
    new_event_count = 0
    if new.newest > old.newest:
        new_event_count = max(
            sum(new.get_row_count(day) - old.get_row_count(day) for day in new.day_range if day >= old.last_day), 1
        )
    elif new.newest == old.newest:  # possible if timestamps have day resolution
        new_event_count = max(new.get_row_count(new.last_day) - old.get_row_count(old.last_day), 0)
    observed = f"{new_event_count:,} events after {old.newest[:19]}"
    if new_event_count < minimum and new.newest == old.newest:
        elapsed_days = range(old.last_day + 1, context.clock.toordinal() + 1)
        is_inactive = [old.get_weekday_median(day) == 0 for day in elapsed_days[:8]]
        if any(is_inactive) and all(is_inactive[: _get_last_complete_day(context) - old.last_day]):
            return CheckMeasurement(True, observed, "none, after days that usually have none", detail)
        if new.as_of == old.as_of != new.newest:
            return CheckMeasurement(True, observed, "none, for an --as-of that has been run before", detail)
    return CheckMeasurement(new_event_count >= minimum, observed, allowed, detail)


def check_missing_days(context: DriftCheckContext, maximum: float) -> CheckMeasurement | None:
    new, old = context.new, context.old
    if not (new.days and old.days):
        return None
    # Check at most a week past the newest event; beyond that, the log is stale.
    elapsed_days = range(
        max(old.last_day + 1, new.day_range.start), min(_get_last_complete_day(context), new.last_day + 7) + 1
    )
    missing = [
        day
        for day in elapsed_days
        if not new.get_row_count(day) and (old.get_weekday_median(day) or 0) >= MIN_DAILY_COUNT
    ]
    detail = "Those weekdays usually have events. Unless they were holidays, their files are missing."
    return CheckMeasurement(
        len(missing) <= maximum, f"{_format_days(missing)} without events", f"at most {maximum:g} days", detail
    )


def check_partial_day(context: DriftCheckContext, minimum: float) -> CheckMeasurement | None:
    """Estimate how complete the last day is, from its last event's time or, with dates only, from its row count."""
    new, old = context.new, context.old
    if not (new.days and old.days) or (weekday_median := old.get_weekday_median(new.last_day) or 0) < MIN_DAILY_COUNT:
        return None
    share = new.get_row_count(new.last_day) / weekday_median
    if new.last_day_seen is not None:  # relative to the time of day of the earlier extract
        share = new.last_day_seen / max(old.last_day_seen or 1, 0.01)
    observed = f"{date.fromordinal(new.last_day)} has about {min(share, 1):.0%} of a usual last day"
    return CheckMeasurement(
        share >= minimum, observed, f"at least {minimum:.0%}", "The extract may have been taken too early."
    )


def _compute_expected_rows(context: DriftCheckContext) -> int:
    """Return the earlier log's row count, excluding days after `context.clock`."""
    later_counts = (
        context.old.get_row_count(day)
        for day in context.old.day_range
        if context.new.days and day > context.clock.toordinal()
    )
    return context.old.rows - sum(later_counts) or context.old.rows


def _get_last_complete_day(context: DriftCheckContext) -> int:
    return (context.clock + timedelta(seconds=1)).toordinal() - 1


def _format_days(days: list[int]) -> str:
    return f"{len(days):,} days" + (f" ({format_names([str(date.fromordinal(day)) for day in days])})" if days else "")
