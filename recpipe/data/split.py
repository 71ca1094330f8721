"""The train/validation/test split: by two time cutoffs, by the last events of each user, or per user at random."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recpipe.base.errors import DataError
from recpipe.data.encoded_ids import EncodedIds, Hashes, mix_hashes
from recpipe.data.settings import SplitSettings
from recpipe.schemas.stage_results import SplitResult

TARGET_USER_COUNT = 2000  # a longer window would only make the model staler
MIN_USER_COUNT = 300  # below this, metrics are mostly noise
TRAIN, VALID, TEST = range(3)

IntArray = NDArray[np.int64]


@dataclass(frozen=True)
class Split:
    train: pl.DataFrame
    valid: pl.DataFrame
    test: pl.DataFrame
    result: SplitResult


def split_events(clean: pl.DataFrame, settings: SplitSettings, seed: int) -> Split:
    """Split `clean` as `settings` specify. Each part keeps the row order of `clean`."""
    if clean.is_empty():
        raise DataError("There are no valid rows to split. Check the input and quarantine.parquet.")
    if settings.method == "random":
        return _split_randomly(clean, settings, seed, "")
    if settings.method == "time":
        return _split_by_time(clean, settings)
    if settings.method == "leave-last-out":
        return _split_by_last_events(clean)
    timestamp_count = clean["timestamp"].count()
    if timestamp_count <= clean.height / 2:
        return _split_randomly(
            clean, settings, seed, "most rows have no time" if timestamp_count else "the log has no times"
        )
    try:
        time_split = _split_by_time(clean, settings)
    except DataError:
        return _split_randomly(clean, settings, seed, "the log has too few distinct times")
    returning_count = min(time_split.result.known_user_counts.values())
    if time_split.valid.height > settings.valid * clean.height or time_split.test.height > settings.test * clean.height:
        reason = "too many rows share the latest times"
    elif returning_count < MIN_USER_COUNT:
        reason = (
            f"a time window would hold only {returning_count:,} users with earlier history "
            f"({MIN_USER_COUNT} are needed)"
        )
    else:
        return time_split
    return _split_randomly(clean, settings, seed, reason)


def _split_by_time(clean: pl.DataFrame, settings: SplitSettings) -> Split:
    """Split at two cutoffs. An event at a cutoff is in the later part; one without a timestamp is in train."""
    time = pl.col("timestamp").dt.epoch("us")
    timed_events = clean.select("user", time, pl.col("is_target").fill_null(True)).drop_nulls()
    if timed_events.is_empty():
        raise DataError(
            "split.method is time, but the log has no times. Specify their column with "
            "--set input.columns.timestamp=NAME, or use --set split.method=random."
        )
    test_cutoff = _find_cutoff(timed_events, settings.test * clean.height)
    earlier = timed_events.filter(pl.col("timestamp") < test_cutoff)
    valid_cutoff = _find_cutoff(earlier, settings.valid * clean.height) if earlier.height else test_cutoff
    part = clean.select((time >= valid_cutoff).cast(pl.Int8) + (time >= test_cutoff)).to_series().fill_null(TRAIN)
    train, valid, test = (clean.filter(part == part_index) for part_index in (TRAIN, VALID, TEST))

    cutoffs = {"valid": _format_timestamp(valid_cutoff), "test": _format_timestamp(test_cutoff)}
    if train.is_empty() or valid.is_empty():
        first, last = (_format_timestamp(timestamp) for timestamp in timed_events["timestamp"].sort().gather([0, -1]))
        raise DataError(
            f"Cutting at {cutoffs['valid']} and {cutoffs['test']} leaves no {'valid' if train.height else 'train'} "
            f"rows: the log runs from {first} to {last}. Add more history, or use --set split.method=random."
        )
    train_users = train["user"].unique().implode()
    returning_counts = {
        name: int(rows["user"].unique().is_in(train_users).sum()) for name, rows in (("valid", valid), ("test", test))
    }
    train_end, valid_end = (rows.select(time.max()).item() for rows in (train, valid))
    duration = None if train_end is None else valid_end - train_end
    summary = f"Split by time: valid from {cutoffs['valid']}, test from {cutoffs['test']}."
    return Split(
        train,
        valid,
        test,
        SplitResult(
            method="time",
            cutoffs=cutoffs,
            known_user_counts=returning_counts,
            validation_duration=duration,
            summary=summary,
        ),
    )


def _split_by_last_events(clean: pl.DataFrame) -> Split:
    """Start test at each user's last target event, and valid at the one before it, if an earlier event remains."""
    position = pl.col("position")
    is_target = pl.col("is_target").fill_null(True) & (pl.col("weight").fill_null(1) > 0)
    starts = (
        clean.filter(is_target, position > 0)
        .group_by("user")
        .agg(valid_start=position.top_k(2).min(), test_start=position.max())
        .filter(pl.col("valid_start") < pl.col("test_start"))
    )
    if starts.is_empty():
        raise DataError(
            "split.method is leave-last-out, but no user has two target events after a first event. "
            "Add more history, or use --set split.method=random."
        )
    rows = clean.select("user", position).join(starts, on="user", how="left", maintain_order="left")
    part = (rows["position"] >= rows["valid_start"]).cast(pl.Int8) + (rows["position"] >= rows["test_start"])
    train, valid, test = (clean.filter(part.fill_null(TRAIN) == part_index) for part_index in (TRAIN, VALID, TEST))
    summary = f"Split by leave-last-out: the last two events of {starts.height:,} users are valid and test."
    return Split(train, valid, test, SplitResult(method="leave-last-out", summary=summary))


def _find_cutoff(timed_events: pl.DataFrame, max_rows: float) -> int:
    """Return the start of the shortest final window in which TARGET_USER_COUNT returning users have a target event.

    The window has at most `max_rows` rows. If none has enough users, return the start of the longest.
    """
    times = np.sort(timed_events["timestamp"].to_numpy())
    tail = np.unique(times[-max(int(max_rows), 1) :])
    starts = tail[len(times) - np.searchsorted(times, tail) <= max_rows]
    if not len(starts):
        return int(times[-1])
    last_target_time = pl.when("is_target").then("timestamp").max()
    spans = timed_events.group_by("user").agg(first=pl.min("timestamp"), last=last_target_time).drop_nulls()
    # Returning users: those whose first event precedes a start, minus those whose last target event does.
    started_count, ended_count = (np.searchsorted(np.sort(spans[end].to_numpy()), starts) for end in ("first", "last"))
    eligible_starts = starts[started_count - ended_count >= TARGET_USER_COUNT]
    return int(eligible_starts[-1] if len(eligible_starts) else starts[0])


def _format_timestamp(microseconds: int) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)).isoformat()


def _split_randomly(clean: pl.DataFrame, settings: SplitSettings, seed: int, reason: str) -> Split:
    """Hold out whole user-item pairs, selected only by hashes of the ids and `seed`."""
    users, items = EncodedIds.from_series(clean["user"]), EncodedIds.from_series(clean["item"])
    user_hash, item_hash = users.hash_ids(f"user {seed} "), items.hash_ids(f"item {seed} ")
    pairs, pair_of_row = np.unique(users.index.astype(np.int64) * len(item_hash) + items.index, return_inverse=True)
    user, item = np.divmod(pairs, len(item_hash))

    pair_counts = np.bincount(user)
    held_out_counts, test_counts = _count_held_out(pair_counts, user_hash, settings)
    rank = np.empty_like(user)  # of each pair among its user's
    order = np.lexsort((mix_hashes(user_hash[user] ^ item_hash[item]), user))
    rank[order] = np.arange(len(user)) - (np.cumsum(pair_counts) - pair_counts)[user]
    part = ((rank < held_out_counts[user]).astype(np.int8) + (rank < test_counts[user]))[pair_of_row]

    summary = f"Split per user at random, because {reason}." if reason else "Split per user at random."
    train, valid, test = (clean.filter(part == part_index) for part_index in (TRAIN, VALID, TEST))
    return Split(train, valid, test, SplitResult(method="random", summary=summary))


def _count_held_out(pair_counts: IntArray, user_hash: Hashes, settings: SplitSettings) -> tuple[IntArray, IntArray]:
    """Return each user's number of held-out pairs, and how many of those are test pairs."""
    if (pair_counts - 1).sum() < 2:
        raise DataError(
            f"Too few pairs to validate and test on: {len(pair_counts):,} users have {pair_counts.sum():,} distinct "
            "user-item pairs, and each keeps one to train on. Add more history, or check input.columns.user."
        )
    share = settings.valid + settings.test
    # Stochastic rounding is unbiased: by default, a user with two pairs is tested with probability 0.2.
    held_out_counts = np.minimum(pair_counts * share + user_hash / 2.0**64, pair_counts - 1).astype(np.int64)
    while held_out_counts.sum() < 2:
        held_out_counts[np.argmax(pair_counts - held_out_counts)] += 1
    test_counts = np.minimum(
        held_out_counts * settings.test / share + mix_hashes(user_hash) / 2.0**64, held_out_counts
    ).astype(np.int64)
    if test_counts.sum() in (0, held_out_counts.sum()):
        test_counts[np.argmax(held_out_counts)] += -1 if test_counts.any() else 1
    return held_out_counts, test_counts
