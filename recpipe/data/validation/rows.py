"""Splits the log into clean rows and quarantined rows, and computes its checks and profile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.data.profile import Profile, compute_profile
from recpipe.data.sorted_events import Mask, SortedEvents
from recpipe.data.validation.expectations import check_rows
from recpipe.data.validation.ratings import are_zeros_unrated, infer_rating_scale
from recpipe.data.validation.settings import ValidateSettings
from recpipe.schemas import reasons, suite
from recpipe.schemas.events import CLEAN, QUARANTINE
from recpipe.sources.feedback import find_negative_types, is_dislike, resolve_target_types

YEAR_SECONDS = timedelta(days=365).total_seconds()
FAR_FUTURE = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
REASON = pl.Enum(reasons.REASONS)


@dataclass(frozen=True)
class ValidationContext:
    """The properties of the input and the run on which validation depends."""

    files: Sequence[str]
    event_weights: Mapping[str, float] = field(default_factory=dict)
    timezone: str = "UTC"
    as_of: datetime | None = None
    now: datetime | None = None  # set if the log has future events; those after tomorrow are malformed
    target_event_types: Sequence[str] | Literal["auto"] = "auto"
    uses_input_order: bool = False  # whether a log without timestamps is a sequence


@dataclass(frozen=True)
class ValidatedEvents:
    clean: pl.DataFrame
    quarantine: pl.DataFrame
    checks: pl.DataFrame
    profile: Profile
    warnings: list[str]
    target_event_types: list[str] | None


def validate_events(events: pl.DataFrame, settings: ValidateSettings, context: ValidationContext) -> ValidatedEvents:
    """Assign every row of `events` to either `clean` or `quarantine`."""
    negative_types = find_negative_types(events["event"], context.event_weights)
    weights = dict.fromkeys(negative_types, -1.0) | dict(context.event_weights)
    log, excluded = _partition_by_reason(
        _apply_event_weights(events, weights), _build_exclusion_reason(events, context.as_of)
    )
    dislike_types = pl.Series([name for name in weights if is_dislike(name)], dtype=pl.String)
    log = log.with_columns(is_dislike=pl.col("event").is_in(dislike_types.implode()).fill_null(False))
    warnings = []
    if negative_types:
        warnings.append(
            f"Events of type {', '.join(negative_types[:20])} do not count as positives. "
            "List a type in input.event_weights to confirm that (-1) or to change it (1)."
        )
    zero_count, are_unrated = (log["rating"] == 0).sum(), are_zeros_unrated(log["rating"], settings)
    if are_unrated:
        log = log.with_columns(pl.col("rating").replace(0, None))
    is_inferred = settings.zero_rating == "auto" and (are_unrated or not settings.rating_scale)
    if is_inferred and zero_count and (are_unrated or zero_count > 0.01 * log["rating"].count()):
        warnings.append(
            f"{zero_count:,} ratings of 0 are read as {'unrated positives' if are_unrated else 'dislikes'}. "
            "Set validate.zero_rating to unrated or lowest to confirm or change that."
        )
    rules = _build_row_rules(log, settings, context.now and context.now.date())
    violations = (pl.when(rule.get_violation_mask()).then(_make_reason_literal(rule.reason)) for rule in rules)
    log = log.with_columns(reason=pl.coalesce(pl.col("problem").cast(REASON), *violations))
    valid, invalid = _partition_by_reason(log, pl.col("reason"))

    sorted_events = SortedEvents.from_rows(valid.select(name for name in CLEAN.names if name in valid))
    quarantine_parts = [excluded, invalid]

    def quarantine_rows(mask: Mask, reason: str) -> SortedEvents:
        quarantine_parts.append(
            valid[sorted_events.rows["source"].filter(mask)].with_columns(reason=_make_reason_literal(reason))
        )
        return sorted_events.drop_rows(mask)

    duplicates = sorted_events.find_duplicates()
    if settings.duplicates == "drop":
        sorted_events = quarantine_rows(duplicates, reasons.DUPLICATE)
    if settings.returns == "cancel":
        sorted_events = quarantine_rows(
            sorted_events.find_returned(invalid.filter(pl.col("reason") == reasons.RETURN)), reasons.RETURNED
        )
    if max(settings.min_user_interactions, settings.min_item_interactions) > 1:
        users, items = sorted_events.find_below_minimum(settings.min_user_interactions, settings.min_item_interactions)
        sorted_events = quarantine_rows(users, reasons.RARE_USER)
        sorted_events = quarantine_rows(items[~users], reasons.RARE_ITEM)

    quarantine = (
        pl.concat(quarantine_parts, how="diagonal")
        .sort("file_index", "row", maintain_order=True)
        .with_columns(pl.col("reason").cast(pl.String), file=pl.lit(pl.Series(context.files)).gather("file_index"))
        .select(QUARANTINE.names)
    )
    clean, target_types = _build_clean_table(sorted_events, context)
    checks = check_rows(log, rules, duplicates, clean, quarantine, settings)
    return ValidatedEvents(
        clean,
        quarantine,
        checks,
        compute_profile(sorted_events, log, context.timezone, context.now),
        warnings,
        target_types,
    )


def _build_clean_table(events: SortedEvents, context: ValidationContext) -> tuple[pl.DataFrame, list[str] | None]:
    """Return the table CLEAN, and the target event types."""
    rows, target_types = events.rows, None
    if rows.height:
        positive_types = rows["event"].filter(~(rows["weight"] < 0).fill_null(False)).unique().drop_nulls().sort()
        target_types = resolve_target_types(positive_types.to_list(), context.target_event_types)
    is_sequence = rows.height and (context.uses_input_order or rows["timestamp"].count())
    clean = rows.with_columns(
        position=events.compute_positions() if is_sequence else pl.lit(None, pl.Int32),
        is_target=pl.col("event").is_in(target_types).fill_null(False) if target_types else pl.lit(None, pl.Boolean),
    )
    return clean.select(CLEAN.names), target_types


def drop_malformed_rows(events: pl.DataFrame, settings: ValidateSettings) -> pl.DataFrame:
    """Return the rows of `events` that are readable, and whose rating and timestamp are plausible."""
    rows = events.filter(pl.col("problem").is_null())
    rules = [rule for rule in _build_row_rules(rows, settings, None) if rule.reason in reasons.MALFORMED]
    return rows.remove(pl.any_horizontal(rule.get_violation_mask() for rule in rules))


def _make_reason_literal(text: str) -> pl.Expr:
    return pl.lit(text, REASON)


def _partition_by_reason(rows: pl.DataFrame, reason: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows where `reason` is null, and the other rows."""
    rows = rows.with_columns(reason=reason)
    has_reason = rows["reason"].is_not_null()
    return (rows.filter(~has_reason), rows.filter(has_reason)) if has_reason.any() else (rows, rows.clear())


def _build_exclusion_reason(events: pl.DataFrame, as_of: datetime | None) -> pl.Expr:
    problem = pl.col("problem").cast(REASON)
    marked = pl.when(problem.is_in(reasons.EXCLUDED)).then(problem)
    if as_of is None:
        return marked
    if not events["timestamp"].count():
        raise UsageError(
            "--as-of needs times, and the log has none. Specify their column: --set input.columns.timestamp=NAME"
        )
    return marked.when(pl.col("timestamp") > as_of).then(_make_reason_literal(reasons.AFTER_AS_OF))


def _apply_event_weights(events: pl.DataFrame, weights: Mapping[str, float]) -> pl.DataFrame:
    """Multiply each amount (default 1) by its type's weight. A negative amount and type weight stay negative."""
    if not weights:
        return events
    factor = pl.col("event").replace_strict(weights, default=1.0, return_dtype=pl.Float64).fill_null(1)
    amount = pl.col("weight").fill_null(1)
    weight = pl.when(factor < 0).then(amount.abs()).otherwise(amount) * factor
    return events.with_columns(weight=weight.clip(-1e38, 1e38).cast(pl.Float32))


def _build_row_rules(events: pl.DataFrame, settings: ValidateSettings, today: date | None) -> list[suite.RowRule]:
    """Return the applicable rules.

    The first violated rule sets a row's reason, so rules for malformed rows are first.
    """
    rules = [suite.ROW_READABLE, suite.ITEM_PRESENT]
    if events["rating"].count() and (scale := settings.rating_scale or infer_rating_scale(events["rating"])):
        rules.append(suite.make_rating_scale_rule(*scale, is_inferred=not settings.rating_scale))
    if events["timestamp"].count():
        rules.append(suite.make_time_range_rule(*_compute_plausible_range(events["timestamp"].dt.epoch("s"), today)))
    rules.append(suite.USER_PRESENT)
    if events["weight"].count():
        rules += [suite.NOT_A_RETURN, suite.WEIGHT_NOT_ZERO]
    return rules


def _compute_plausible_range(seconds: pl.Series, today: date | None) -> tuple[float, float]:
    # Zeros, and seconds among milliseconds, parse as 1970. Allow 1970 if most values are there, as step counters are.
    low = YEAR_SECONDS if 2 * (seconds > 10 * YEAR_SECONDS).sum() >= seconds.count() else 0
    if today:
        return low, datetime.combine(today + timedelta(days=1), time.max, UTC).timestamp() // 1
    return low, FAR_FUTURE
