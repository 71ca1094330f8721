import json
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recpipe.base.errors import DataError
from recpipe.data.settings import SplitSettings
from recpipe.data.split import split_events
from recpipe.schemas.events import CLEAN

AUTO, TIME, RANDOM = (SplitSettings(method=method) for method in ("auto", "time", "random"))


def make_log(users, items, seconds=None):
    """Return a clean log in which each row's unique weight identifies it."""
    rows = pl.DataFrame({"user": users, "item": items, "weight": np.arange(len(users)) + 1})
    times = pl.Series(seconds, dtype=pl.Int64) * 10**6 if seconds is not None else None
    rows = rows.with_columns(
        rating=pl.col("weight") % 5, timestamp=times, event=None, order_id=None, price=None, is_target=None
    )
    rows = rows.with_columns(position=pl.col("timestamp").fill_null(-1).rank("ordinal").over("user") - 1)
    return rows.select(CLEAN.names).cast(dict(pl.Schema(CLEAN)))


def make_random_log(rows, users, items=50, seconds=10**6, seed=0):
    rng = np.random.default_rng(seed)
    return make_log(*(rng.integers(size, size=rows) for size in (users, items, seconds)))


def get_parts(split):
    return split.train, split.valid, split.test


def get_pair_sets(split):
    return [set(part.select("user", "item").rows()) for part in get_parts(split)]


@pytest.mark.parametrize("settings", [TIME, RANDOM])
@pytest.mark.parametrize("seed", range(10))
def test_even_a_tiny_log_gives_three_parts_that_hold_each_row_once(settings, seed):
    clean = make_random_log(12 + seed, users=8, seed=seed)
    split = split_events(clean, settings, seed)
    assert all(part.height for part in get_parts(split))
    assert_frame_equal(pl.concat(get_parts(split)).sort("weight"), clean)
    assert json.loads(json.dumps(split.result.to_metadata()))["method"] == settings.method


def test_an_event_at_a_cutoff_belongs_to_the_later_part():
    split = split_events(make_random_log(1000, users=30, seconds=50), TIME, 0)
    valid_from, test_from = (datetime.fromisoformat(split.result.cutoffs[part]) for part in ("valid", "test"))
    train, valid, test = (part["timestamp"] for part in get_parts(split))
    assert train.max() < valid_from == valid.min() <= valid.max() < test_from == test.min()
    assert max(len(valid), len(test)) <= 100


def test_a_window_is_the_shortest_with_two_thousand_returning_users():
    split = split_events(make_random_log(60_000, users=5000, seconds=10**9), AUTO, 0)
    assert split.result.method == "time"
    for earlier, window in ((split.train, split.valid), (pl.concat(get_parts(split)[:2]), split.test)):
        earlier_users, users = set(earlier["user"]), window.sort("timestamp")["user"].to_list()
        assert len(earlier_users & set(users)) == 2000 > len(earlier_users & set(users[1:]))


def test_rows_without_a_time_are_trained_on():
    split = split_events(make_log([1] * 5, range(5), [None, 1, 2, 3, None]), TIME, 0)
    assert [part["item"].to_list() for part in get_parts(split)] == [["0", "1", "4"], ["2"], ["3"]]


@pytest.mark.parametrize(
    ("clean", "reason"),
    [
        (make_log([1] * 9, range(9)), "has no times"),
        (make_log([1] * 9, range(9), [1] + [None] * 8), "most rows have no time"),
        (make_log([1] * 9, range(9), [5] * 9), "too few distinct times"),
        (make_random_log(9000, users=900, seconds=3), "too many rows share the latest times"),
        (make_random_log(5000, users=40), "only 40 users"),
    ],
)
def test_auto_summary_gives_reason_for_random_split(clean, reason):
    split = split_events(clean, AUTO, 0)
    assert reason in split.result.summary
    assert get_pair_sets(split) == get_pair_sets(split_events(clean, RANDOM, 0))


@pytest.mark.parametrize(
    ("clean", "settings", "message"),
    [
        (
            make_log([1] * 4, range(4), [0, 0, 60, 60]),
            TIME,
            r"Cutting at .*no train rows.*00:00:00\+00:00 to .*00:01:00",
        ),
        (make_log([1] * 4, range(4)), TIME, "has no times"),
        (make_log(range(9), range(9)), AUTO, "each keeps one"),
        (make_log([1], [1]).clear(), AUTO, "no valid rows"),
    ],
)
def test_empty_part_raises_data_error(clean, settings, message):
    with pytest.raises(DataError, match=message):
        split_events(clean, settings, 0)


@pytest.mark.parametrize("seed", range(5))
def test_parts_have_disjoint_pairs_and_train_has_every_user(seed):
    clean = make_random_log(600, users=150, items=6, seed=seed)
    train, valid, test = get_pair_sets(split_events(clean, SplitSettings(method="random", valid=0.4, test=0.4), seed))
    assert not (train & valid or train & test or valid & test)
    assert {user for user, _ in train} == set(clean["user"])


def test_the_random_split_depends_only_on_ids_and_seed():
    clean = make_random_log(800, users=60)
    edited = pl.concat([clean.reverse(), clean[:50]]).with_columns(pl.col("rating", "timestamp").shuffle(1))
    assert (
        get_pair_sets(split_events(clean, RANDOM, 3))
        == get_pair_sets(split_events(edited, RANDOM, 3))
        != get_pair_sets(split_events(clean, RANDOM, 4))
    )


def test_a_new_user_leaves_the_others_split_as_they_were():
    clean = make_random_log(800, users=60)
    before, after = (
        get_pair_sets(split_events(rows, RANDOM, 0))
        for rows in (clean, pl.concat([make_log(["+"] * 9, range(9)), clean]))
    )
    assert all(old <= new for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize("pair_count", [2, 3, 5, 12])
def test_held_out_shares_are_unbiased_for_small_users(pair_count):
    clean = make_log(np.repeat(np.arange(6000), pair_count), np.tile(np.arange(pair_count), 6000))
    split = split_events(clean, SplitSettings(method="random", valid=0.1, test=0.2), 0)
    assert [part.height / clean.height for part in get_parts(split)] == pytest.approx([0.7, 0.1, 0.2], abs=0.015)
    per_item = split.test["item"].value_counts()["count"] / 6000
    assert per_item.to_list() == pytest.approx([0.2] * pair_count, abs=0.03)


def test_pair_keys_do_not_overflow():
    ids = np.arange(70_000)
    clean = make_log(np.tile(ids, 2), np.concatenate([ids, np.roll(ids, 1)]))
    assert split_events(clean, RANDOM, 0).train["user"].n_unique() == len(ids)


def test_leave_last_out_holds_out_the_last_two_events_of_users_with_three():
    clean = make_log([1, 1, 1, 1, 2, 2], list("dcbaxy"), [9, 5, 5, 1, 1, 2])
    split = split_events(clean, SplitSettings(method="leave-last-out"), 0)
    assert [part["item"].to_list() for part in get_parts(split)] == [list("caxy"), ["b"], ["d"]]
    with pytest.raises(DataError, match="leave-last-out"):
        split_events(clean.filter(user="2"), SplitSettings(method="leave-last-out"), 0)


def test_leave_last_out_starts_each_part_at_a_target_event():
    clean = make_log([1] * 6, list("abcdef"), range(6)).with_columns(is_target=pl.col("item").is_in(["c", "e"]))
    split = split_events(clean, SplitSettings(method="leave-last-out"), 0)
    assert ["".join(part["item"]) for part in get_parts(split)] == ["ab", "cd", "ef"]


def test_validation_duration_runs_from_the_end_of_train_to_the_end_of_valid():
    split = split_events(make_log([1] * 4, range(4), [0, 10, 17, 100]), TIME, 0)
    assert split.result.validation_duration == 7 * 10**6
