"""Drift checks on the log of a shop that is closed on Saturdays, with injected faults."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from recpipe.data.drift.runner import run_drift_checks
from recpipe.data.drift.settings import CHECKS, Check
from recpipe.data.profile import Profile, compute_profile, estimate_overlap
from recpipe.data.sorted_events import SortedEvents

START = datetime(2024, 1, 1, tzinfo=UTC)  # a Monday
COLUMNS = {"user": "Customer", "item": "SKU", "rating": "Stars", "timestamp": "Date"}
FRIDAY, SATURDAY, SUNDAY, MONDAY, TUESDAY = range(60, 65)
DAY = (pl.col("timestamp") - START).dt.total_days()


def generate_log(rows=20_000):
    rng = np.random.default_rng(0)
    seconds = rng.integers(80, size=rows) * 86_400 + rng.integers(8 * 3600, 18 * 3600, rows)
    log = pl.DataFrame({"user": rng.integers(600, size=rows), "item": (rng.random(rows) ** 2 * 900).astype(int)})
    return log.with_columns(
        pl.col("user", "item").cast(pl.String),
        rating=rng.integers(1, 6, rows).astype("f4"),
        timestamp=START + pl.duration(seconds=pl.Series(seconds)),
        weight=None,
        event=None,
    ).filter(pl.col("timestamp").dt.weekday() != 6)


LOG = generate_log()


def select_until(day):
    return LOG.filter(DAY.le(day))


def get_day_end(day):
    return START + timedelta(days=day + 1, microseconds=-1)


def build_profile(log, **overrides):
    """Return the profile of `log` after a round trip through JSON with sorted keys."""
    profile = compute_profile(SortedEvents.from_rows(log.drop_nulls("user")), log, "UTC")
    profile = replace(
        profile, **{"columns": COLUMNS, "header": [*COLUMNS.values(), "Note"], "as_of": profile.newest} | overrides
    )
    return Profile.load(json.loads(json.dumps(asdict(profile), sort_keys=True)))


def list_failed_checks(new, *published, clock=None, settings=None, **options):
    """Return the severity of each failed check, in order."""
    outcomes = run_drift_checks(new, published, settings or {}, clock or get_day_end(TUESDAY), **options)
    return {outcome.check: outcome.severity for outcome in outcomes if not outcome.measurement.passed}


def change_on_tuesday(**changes):
    return lambda log: log.with_columns(
        **{c: pl.when(DAY.eq(TUESDAY)).then(v).otherwise(c) for c, v in changes.items()}
    )


def replace_every_third(column, value):
    return lambda log: log.with_columns(
        pl.when(pl.int_range(pl.len()) % 3 == 0).then(value).otherwise(column).alias(column)
    )


FAULTS = {
    "swapped columns": ("swapped_ids", lambda log: log.with_columns(user="item", item="user")),
    "re-keyed users": ("id_overlap", lambda log: log.with_columns(user="C" + pl.col("user"))),
    "items numbered afresh": (
        "id_overlap",
        lambda log: log.with_columns(((pl.col("item").cast(int) + 1) % 900).cast(pl.String)),
    ),
    "users re-keyed overnight": ("new_ids", change_on_tuesday(user="C" + pl.col("user"))),
    "ratings gone blank": ("null_rates", replace_every_third("rating", None)),
    "a bot": ("user_flood", replace_every_third("user", pl.lit("bot"))),
    "a placeholder item": ("item_flood", replace_every_third("item", pl.lit("0000"))),
    "the older half lost": ("volume", lambda log: log.filter(DAY > 32)),
    "every other row lost": ("volume", lambda log: log.gather_every(2)),
    "every file twice": ("growth", lambda log: pl.concat([log, log])),
    "a file lost": ("lost_days", lambda log: log.filter(DAY != 30)),
    "a day cut short": (
        "partial_day",
        lambda log: log.filter(pl.col("timestamp") < START + timedelta(TUESDAY, hours=11)),
    ),
    "a new rating scale": ("rating_drift", lambda log: log.with_columns(pl.col("rating") * 2)),
    "best sellers gone": (
        "popularity_drift",
        lambda log: log.filter((pl.col("item").cast(int) > 25) | (pl.int_range(pl.len()) % 9 == 0)),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_fails_its_specific_check_first(fault):
    check, inject_fault = FAULTS[fault]
    failures = list_failed_checks(
        build_profile(inject_fault(select_until(TUESDAY))), build_profile(select_until(MONDAY))
    )
    assert next(iter(failures.items())) == (check, CHECKS[check][0])


def test_normal_daily_runs_pass_every_check():
    profiles = [build_profile(select_until(day), as_of=get_day_end(day).isoformat()) for day in range(50, 70)]
    for day, (old, new) in enumerate(pairwise(profiles), 51):
        assert list_failed_checks(new, old, clock=get_day_end(day), is_clock_as_of=True, scheduled=True) == {}


def test_rolling_window_and_short_log_pass():
    assert (
        list_failed_checks(*(build_profile(select_until(day).filter(DAY.gt(day - 14))) for day in (TUESDAY, MONDAY)))
        == {}
    )
    assert (
        list_failed_checks(build_profile(select_until(1)), build_profile(select_until(0)), clock=get_day_end(1)) == {}
    )


def test_missing_day_warns_unless_weekday_is_inactive():
    friday = build_profile(select_until(FRIDAY))
    assert list_failed_checks(build_profile(select_until(TUESDAY)), friday) == {}
    assert list_failed_checks(build_profile(select_until(TUESDAY).filter(DAY != MONDAY)), friday) == {
        "missing_days": "warn"
    }


@pytest.mark.parametrize(
    ("last", "clock", "fails"),
    [
        (FRIDAY, get_day_end(SATURDAY) - timedelta(hours=2), False),
        (FRIDAY, get_day_end(SATURDAY) + timedelta(hours=2), False),
        (FRIDAY, get_day_end(SUNDAY) + timedelta(hours=2), True),
        (MONDAY, get_day_end(MONDAY) + timedelta(hours=2), True),
    ],
)
def test_unchanged_log_fails_only_scheduled_run_after_active_day(last, clock, fails):
    log = build_profile(select_until(last))
    assert ("freshness" in list_failed_checks(log, log, clock=clock, scheduled=True)) == fails
    assert list_failed_checks(log, log, clock=get_day_end(last)) == {}


def test_a_log_without_times_is_fresh_if_it_changed():
    log = LOG.with_columns(timestamp=None)
    old, new = build_profile(log, content="a"), build_profile(log, content="b")
    assert list_failed_checks(old, old, scheduled=True) == {"freshness": "fail"}
    assert list_failed_checks(new, old, scheduled=True) == {}


def test_a_backfill_is_compared_only_with_what_is_not_newer():
    published = build_profile(select_until(TUESDAY)), build_profile(select_until(20))
    assert (
        list_failed_checks(build_profile(select_until(21)), *published, clock=get_day_end(21), is_clock_as_of=True)
        == {}
    )
    assert list_failed_checks(build_profile(select_until(10)), *published, clock=get_day_end(10)) == {}
    assert "volume" in list_failed_checks(
        build_profile(select_until(21).gather_every(2)), *published, clock=get_day_end(21), is_clock_as_of=True
    )
    assert "freshness" in list_failed_checks(build_profile(select_until(21)), *published, scheduled=True)


def test_log_without_its_last_weeks_fails_volume_checks():
    failures = list_failed_checks(
        build_profile(select_until(30)), build_profile(select_until(MONDAY)), is_clock_as_of=True
    )
    assert failures == {"volume": "fail", "lost_days": "fail"}


def test_older_unrelated_dataset_fails_id_overlap():
    other = build_profile(select_until(10).with_columns(user="x" + pl.col("user")))
    (outcome,) = run_drift_checks(other, [build_profile(select_until(TUESDAY))], {}, get_day_end(10))
    assert not outcome.measurement.passed
    assert outcome.measurement.detail.startswith("If this is another dataset, give it a --workspace")


def test_a_renamed_column_fails_but_one_that_is_recased_or_turned_off_does_not():
    old, log = build_profile(select_until(MONDAY)), select_until(TUESDAY)
    renamed = build_profile(
        log, columns=COLUMNS | {"user": "client"}, header=["client", "SKU", "Stars", "Date", "Note"]
    )
    assert list_failed_checks(renamed, old) == {"columns": "fail", "other_columns": "warn"}
    assert list_failed_checks(build_profile(log, header=[name.upper() for name in old.header]), old) == {}
    assert (
        list_failed_checks(
            build_profile(log.with_columns(rating=None), columns={"user": "Customer", "item": "SKU"}), old
        )
        == {}
    )


def test_id_concentration_only_warns_without_baseline():
    assert list_failed_checks(build_profile(FAULTS["a bot"][1](LOG))) == {"user_flood": "warn"}


def test_each_check_takes_a_severity_and_a_threshold():
    new, old = build_profile(select_until(TUESDAY).filter(DAY > 32)), build_profile(select_until(MONDAY))
    assert list_failed_checks(new, old, settings={"volume": Check(severity="warn")}) == {"volume": "warn"}
    assert list_failed_checks(new, old, settings={"volume": Check(threshold=0.4)}) == {}
    assert list_failed_checks(new, old, settings={"volume": Check(severity=False)}) == {}
    flooded = build_profile(FAULTS["a bot"][1](select_until(TUESDAY)))
    assert list_failed_checks(flooded, old, settings={"user_flood": Check(threshold=0.4)}) == {}


@pytest.mark.parametrize("shared", [0, 0.3, 1])
def test_sketches_are_small_and_estimate_the_overlap(shared):
    def profile_id_range(first):
        ids = pl.int_range(first, first + 50_000).cast(pl.String)
        return build_profile(pl.select(user=ids, item=ids, rating=None, weight=None, timestamp=None, event=None))

    first_profile, other = profile_id_range(0), profile_id_range(int(50_000 * (1 - shared)))
    assert estimate_overlap(first_profile.sketches["user"], other.sketches["user"]) == pytest.approx(shared, abs=0.07)
    assert len(json.dumps(asdict(first_profile))) < 40_000


def test_a_future_event_does_not_hide_the_next_days_events_from_the_freshness_check():
    future_event = LOG.head(1).with_columns(timestamp=get_day_end(TUESDAY))
    old, new = (
        compute_profile(SortedEvents.from_rows(log), log, "UTC", get_day_end(day))
        for day in (SUNDAY, MONDAY)
        for log in [pl.concat([select_until(day), future_event])]
    )
    assert new.last_day == old.last_day + 1
    assert "freshness" not in list_failed_checks(new, old, clock=get_day_end(MONDAY), scheduled=True)
