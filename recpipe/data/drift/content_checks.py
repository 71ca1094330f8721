"""Drift checks of ids, columns and value distributions."""

from datetime import date
from statistics import median

import numpy as np

from recpipe.data.drift.context import MIN_DAILY_COUNT, CheckMeasurement, DriftCheckContext, format_names
from recpipe.data.profile import Profile, estimate_overlap
from recpipe.sources import aliases
from recpipe.sources.columns.roles import describe_roles

UNRELATED_OVERLAP = 0.05


def check_swapped_ids(context: DriftCheckContext, maximum: float) -> CheckMeasurement:
    new, old = context.new.sketches, context.old.sketches
    if "pair" not in old:
        detail = "Its graph is pruned or damaged, so id_overlap compares only items."
        return CheckMeasurement(
            False, "not measured against the earlier release", f"at most {maximum:.0%}", detail, False
        )
    excess = max(estimate_overlap(new["swapped"], old["pair"]) - estimate_overlap(new["pair"], old["pair"]), 0)
    detail = "The user and item columns appear to be swapped. Check the export, and input.columns."
    return CheckMeasurement(
        excess <= maximum, f"{excess:.0%} of pairs match only when swapped", f"at most {maximum:.0%}", detail
    )


def check_id_overlap(context: DriftCheckContext, minimum: float) -> CheckMeasurement:
    new, old = context.new, context.old
    sides = [side for side in ("user", "item") if side in old.sketches]
    shares = {f"{side}s": estimate_overlap(new.sketches[side], old.sketches[side]) for side in sides}
    # Renumbering keeps the id sets but changes the pairs. Pairs are comparable only if the date ranges overlap.
    if "pair" in old.sketches and (not (new.days and old.days) or _compute_date_coverage(old, new) > 0.8):
        shares["pairs"] = estimate_overlap(new.sketches["pair"], old.sketches["pair"])
    detail = "Many ids have changed, as when an export writes them in a new format."
    if min(shares.values()) < UNRELATED_OVERLAP:
        detail = "If this is another dataset, give it a --workspace of its own. If not, its ids have been re-keyed."
    observed = ", ".join(f"{share:.0%} of {kind}" for kind, share in shares.items()) + " are in the earlier log too"
    return CheckMeasurement(min(shares.values()) >= minimum, observed, f"at least {minimum:.0%}", detail)


def check_new_ids(context: DriftCheckContext, minimum: float) -> CheckMeasurement | None:
    """Compare each new day's returning ids with earlier days'.

    In an append-only log the old ids remain, so a change of id format shows only in the new days.
    """
    new, old = context.new, context.old
    ratios = []
    for side in new.returning if old.days else ():
        # Newest first. A log's first day can have no returning ids.
        days = list(zip(range(new.last_day, new.first_day, -1), new.returning[side], strict=False))
        earlier_counts = [
            (id_count, returning_count) for day, (id_count, returning_count) in days if day <= old.last_day and id_count
        ]
        if not earlier_counts or not (
            median_returning := median(returning_count for _, returning_count in earlier_counts)
        ):
            continue
        share = median(returning_count / id_count for id_count, returning_count in earlier_counts)
        # New users lower the share but not the count; low traffic lowers the count but not the share.
        ratios += [
            (max(returning_count / median_returning, returning_count / id_count / share), side, day)
            for day, (id_count, returning_count) in days
            if day > old.last_day and min(id_count * share, median_returning) >= MIN_DAILY_COUNT / 2
        ]
    if not ratios:
        return None
    ratio, side, day = min(ratios)
    observed = f"{ratio:.0%} of the usual returning {side}s on {date.fromordinal(day)}"
    detail = f"That day's {side} ids are nearly all new: they have been re-keyed, or two columns have been swapped."
    return CheckMeasurement(ratio >= minimum, observed, f"at least {minimum:.0%}", detail)


def check_columns(context: DriftCheckContext, maximum: float) -> CheckMeasurement:
    new, old = context.new, context.old
    missing_columns = []
    for role, name in old.columns.items():
        if new.header and old.header:
            if name in old.header and aliases.normalize_name(name) not in map(aliases.normalize_name, new.header):
                missing_columns.append(f"{name} ({role})")
        elif role not in new.columns:
            missing_columns.append(role)
    detail = f"A column in use was renamed or removed. The log is now read as {describe_roles(new.columns)}."
    return CheckMeasurement(
        len(missing_columns) <= maximum, f"{format_names(missing_columns)} gone", f"at most {maximum:g} gone", detail
    )


def check_other_columns(context: DriftCheckContext, maximum: float) -> CheckMeasurement | None:
    new, old = ({aliases.normalize_name(name): name for name in log.header} for log in (context.new, context.old))
    if not (new and old):
        return None
    removed = [
        name
        for normalized_name, name in old.items()
        if normalized_name not in new and name not in context.old.columns.values()
    ]
    added = [name for normalized_name, name in new.items() if normalized_name not in old]
    observed = f"{format_names(removed)} gone; {format_names(added)} new"
    return CheckMeasurement(
        len(removed + added) <= maximum, observed, f"at most {maximum:g} changes", "The export's columns have changed."
    )


def check_null_rates(context: DriftCheckContext, maximum: float) -> CheckMeasurement:
    new, old = context.new.null_rates, context.old.null_rates
    role = max(context.new.columns.keys() & old, key=lambda role: (new[role] - old[role], role), default="user")
    observed = f"{new[role]:.0%} of rows have no {role}, after {old[role]:.0%}"
    allowed = f"a rise of {100 * maximum:g} points"
    return CheckMeasurement(new[role] - old[role] <= maximum, observed, allowed, "Check the export for nulls.")


def check_id_concentration(side: str, context: DriftCheckContext, maximum: float) -> CheckMeasurement:
    """Limit the most frequent id's share of events.

    The limit rises if there are few ids or the share was high before.
    """
    share, old = context.new.max_shares[side], context.old
    if old.rows:
        maximum = max(maximum, min(2 * old.max_shares[side], old.max_shares[side] + 0.15))
    else:
        maximum = max(maximum, 20 / context.new.distinct[side])
    detail = (
        f"It is the most frequent {side} in the validate stage's clean.parquet. If it is a bot, a test account or a "
        f"placeholder, exclude it with input.filter: {side} <> 'ID'."
    )
    observed = f"one {side} has {share:.1%} of the events"
    return CheckMeasurement(share <= maximum, observed, f"at most {min(maximum, 1):.0%}", detail)


def check_rating_drift(context: DriftCheckContext, maximum: float) -> CheckMeasurement | None:
    """Limit the Kolmogorov-Smirnov distance between the two rating distributions."""
    new, old = context.new.ratings, context.old.ratings
    if not (new and old):
        return None
    distance = np.abs(np.searchsorted(new, new + old, "right") - np.searchsorted(old, new + old, "right")).max() / len(
        new
    )
    observed = f"{distance:.0%} of ratings have shifted; the mean is {np.mean(new):.2f} after {np.mean(old):.2f}"
    return CheckMeasurement(
        bool(distance <= maximum), observed, f"at most {maximum:.0%}", "The rating scale may have changed."
    )


def check_popularity_drift(context: DriftCheckContext, maximum: float) -> CheckMeasurement:
    new, old = context.new.top_items, sorted(context.old.top_items.items(), key=lambda item: -item[1])[:50]
    max_unlisted_share = min(new.values()) if len(new) < context.new.distinct["item"] else 0  # upper bound
    lost_share = sum(max(share - new.get(item, max_unlisted_share), 0) for item, share in old) / sum(
        share for _, share in old
    )
    observed = f"the {len(old)} most popular items have lost {lost_share:.0%} of their share"
    return CheckMeasurement(
        lost_share <= maximum, observed, f"at most {maximum:.0%}", "Some items may be missing or re-keyed."
    )


def _compute_date_coverage(old: Profile, new: Profile) -> float:
    """Return the share of the rows of `old` that are on days within the date range of `new`."""
    if new.first_day <= old.first_day and new.last_day >= old.last_day:
        return 1.0
    return sum(old.get_row_count(day) for day in old.day_range if new.first_day <= day <= new.last_day) / old.rows
