"""Summary statistics of a log, under 50 kB at any log size, for the drift checks of later runs."""

from dataclasses import asdict, dataclass, field, fields
from datetime import date, datetime
from statistics import median
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recpipe.data.encoded_ids import EncodedIds, Hashes, mix_hashes
from recpipe.data.sorted_events import SortedEvents

SKETCH_SIZE = 400  # estimates an overlap to within about 5 points
TOP_ITEM_COUNT = 200
MAX_PROFILE_DAYS = 730
RECENT_DAYS = 35
MEDIAN_WEEKS = 8
DAY_MICROSECONDS = 86_400_000_000  # microseconds
EPOCH_DAY = date(1970, 1, 1).toordinal()
ROLES = ("user", "item", "rating", "weight", "timestamp", "event")


@dataclass(frozen=True)
class Profile:
    rows: int = 0  # valid rows
    null_rates: dict[str, float] = field(default_factory=dict)  # by role, among all rows
    distinct: dict[str, int] = field(default_factory=dict)  # users and items
    max_shares: dict[str, float] = field(default_factory=dict)  # of rows, of any one user and of any one item
    sketches: dict[str, str] = field(default_factory=dict)  # keys: user, item, pair, swapped
    top_items: dict[str, float] = field(default_factory=dict)  # share of rows, by hash, the largest first
    ratings: list[float] = field(default_factory=list)  # percentiles

    # Set only if the log has timestamps. Days are ordinals in the log's time zone.
    newest: str | None = None
    first_day: int = 0
    last_day: int = 0
    days: list[int] = field(default_factory=list)  # rows on each day up to the last
    last_day_seen: float | None = None  # share of recent events that came no later in their day than the newest
    returning: dict[str, list[list[int]]] = field(default_factory=dict)  # per recent day: ids, and those seen before

    # Set by the run, since validation does not depend on them.
    as_of: str | None = None
    content: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    header: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Profile:
        if "busiest" in stored:  # format 1 stored an id with each share
            stored = stored | {"max_shares": {side: share for side, (_, share) in stored["busiest"].items()}}
        if stored.get("newest") and stored.get("as_of"):  # format 1 counted future events
            stored = stored | {"newest": min(stored["newest"], stored["as_of"])}
        return cls(
            **{
                profile_field.name: stored[profile_field.name]
                for profile_field in fields(cls)
                if profile_field.name in stored
            }
        )

    def to_manifest(self) -> dict[str, Any]:
        """Return the fields that may outlast pruning. The hashes in a sketch can be reversed by trying user ids."""
        return asdict(self) | {"sketches": {"item": self.sketches["item"]}}

    @property
    def day_range(self) -> range:
        """The ordinals of the days in `days`."""
        return range(self.last_day - len(self.days) + 1, self.last_day + 1)

    def get_weekday_median(self, day: int) -> float | None:
        """Return the median row count of `day`'s weekday in the last MEDIAN_WEEKS, or None if there is no such day."""
        weekday_counts = [
            self.get_row_count(earlier) for earlier in self.day_range[-7 * MEDIAN_WEEKS :] if (day - earlier) % 7 == 0
        ]
        return median(weekday_counts) if weekday_counts else None

    def get_row_count(self, day: int) -> int:
        """Return the row count of the ordinal `day`, or 0 outside `day_range`."""
        days_back = self.last_day - day
        return self.days[-1 - days_back] if 0 <= days_back < len(self.days) else 0


def compute_profile(events: SortedEvents, log: pl.DataFrame, timezone: str, now: datetime | None = None) -> Profile:
    """Return the profile of the valid `events`.

    `log` also has the invalid rows, for null rates. Events after `now` are excluded from the daily statistics.
    """
    if not (rows := events.rows.height):
        return Profile()
    sides = {"user": events.users, "item": events.items}
    counts = {side: ids.count_rows() for side, ids in sides.items()}
    hashes = {side: ids.hash_ids() for side, ids in sides.items()}
    top = np.argsort(-counts["item"], kind="stable")[:TOP_ITEM_COUNT]
    ratings = _subsample_values(events.rows["rating"].drop_nulls())
    past = events.drop_rows((events.rows["timestamp"] > now).fill_null(False).to_numpy()) if now else events
    return Profile(
        rows=rows,
        null_rates={role: log[role].null_count() / log.height for role in ROLES},
        distinct={side: int(np.count_nonzero(count)) for side, count in counts.items()},
        max_shares={side: float(count.max() / rows) for side, count in counts.items()},
        sketches={side: _compute_sketch(hashes[side][counts[side] > 0]) for side in sides}
        | _compute_pair_sketches(
            events.users.index[events.is_pair_start], events.items.index[events.is_pair_start], hashes
        ),
        top_items={f"{hashes['item'][n] >> 32:08x}": round(float(counts["item"][n] / rows), 7) for n in top},
        ratings=np.percentile(ratings, np.arange(100) + 0.5, method="lower").tolist() if len(ratings) else [],
        **(_compute_daily_statistics(past, timezone) if past.rows["timestamp"].count() else {}),
    )


def estimate_overlap(first_sketch: str, second_sketch: str) -> float:
    """Estimate the overlap coefficient of two sets, |A ∩ B| / min(|A|, |B|), from their sketches."""
    sets = [np.frombuffer(bytes.fromhex(sketch), ">u8") for sketch in (first_sketch, second_sketch)]
    # A sketch has every hash up to its last, so both sets are exact up to the lower last hash.
    max_hash = min((hashes[-1] for hashes in sets if len(hashes) == SKETCH_SIZE), default=np.iinfo(np.uint64).max)
    first, second = (hashes[hashes <= max_hash] for hashes in sets)
    smaller = min(len(first), len(second))
    return len(np.intersect1d(first, second)) / smaller if smaller else 1.0


def _compute_sketch(hashes: Hashes) -> str:
    """Return a bottom-k sketch: the SKETCH_SIZE smallest hashes, in hexadecimal."""
    smallest = np.partition(hashes, SKETCH_SIZE)[:SKETCH_SIZE] if len(hashes) > SKETCH_SIZE else hashes
    return np.sort(smallest).astype(">u8").tobytes().hex()


def compute_user_sketches(users: pl.Series, items: pl.Series, edges: pl.DataFrame) -> dict[str, str]:
    """Return the sketches that `Profile.to_manifest` omits, from the tables of a release's graph."""
    user_indices, item_indices = edges["user_index"].to_numpy(), edges["item_index"].to_numpy()
    hashes = {"user": EncodedIds(users, user_indices).hash_ids(), "item": EncodedIds(items, item_indices).hash_ids()}
    return {"user": _compute_sketch(hashes["user"])} | _compute_pair_sketches(user_indices, item_indices, hashes)


def _compute_pair_sketches(
    users: NDArray[np.int32], items: NDArray[np.int32], hashes: dict[str, Hashes]
) -> dict[str, str]:
    return {
        "pair": _compute_sketch(hashes["user"][users] ^ mix_hashes(hashes["item"])[items]),
        "swapped": _compute_sketch(mix_hashes(hashes["user"])[users] ^ hashes["item"][items]),
    }


def _subsample_values(values: pl.Series) -> NDArray[Any]:
    return values.gather_every(1 + len(values) // 100_000).to_numpy()


def _compute_daily_statistics(events: SortedEvents, timezone: str) -> dict[str, Any]:
    times, sides = events.rows["timestamp"], {"user": events.users, "item": events.items}
    if times.has_nulls():
        has_timestamp = times.is_not_null()
        times, sides = (
            times.filter(has_timestamp),
            {side: ids.select_rows(has_timestamp.to_numpy()) for side, ids in sides.items()},
        )
    local = times if timezone == "UTC" else times.dt.convert_time_zone(timezone).dt.replace_time_zone(None)
    microseconds = local.dt.epoch("us").to_numpy()
    day = microseconds // DAY_MICROSECONDS
    first, last = int(day.min()), int(day.max())
    recent = np.flatnonzero(day > last - RECENT_DAYS)
    time_of_day = microseconds[recent][day[recent] < last] % DAY_MICROSECONDS
    return {
        "newest": times[times.arg_max() or 0].isoformat(),
        "first_day": first + EPOCH_DAY,
        "last_day": last + EPOCH_DAY,
        "days": np.bincount(day - first)[-MAX_PROFILE_DAYS:].tolist(),
        "last_day_seen": float((time_of_day <= microseconds.max() % DAY_MICROSECONDS).mean())
        if time_of_day.any()
        else None,
        "returning": {side: _count_returning_ids(ids, day, recent, last) for side, ids in sides.items()},
    }


def _count_returning_ids(
    ids: EncodedIds, day: NDArray[np.int64], recent: NDArray[np.int64], last: int
) -> list[list[int]]:
    """Return [distinct ids, ids that also occur on an earlier day] for each recent day, newest first."""
    first_days = np.full(len(ids.distinct), last + 1)
    np.minimum.at(first_days, ids.index, day)
    present = np.zeros((RECENT_DAYS, len(ids.distinct)), bool)
    present[last - day[recent], ids.index[recent]] = True
    return [
        [int(is_present.sum()), int((first_days[is_present] < last - days_back).sum())]
        for days_back, is_present in enumerate(present)
    ]
