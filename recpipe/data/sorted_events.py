"""Valid rows in canonical order, and the rules that span rows: duplicates, returns and k-core filtering."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recpipe.data.encoded_ids import EncodedIds
from recpipe.sources.aliases import OPTIONAL_LOG
from recpipe.sources.threads import map_in_threads

Mask = NDArray[np.bool_]
VALUE_COLUMNS = ("timestamp", "rating", "weight", "event")


@dataclass(frozen=True)
class SortedEvents:
    """Rows sorted by user, item and every value column, so that edges are independent of the input order."""

    rows: pl.DataFrame  # the column `source` is each row's index before sorting
    users: EncodedIds
    items: EncodedIds
    is_pair_start: Mask  # whether a row is the first of its pair

    @classmethod
    def from_rows(cls, rows: pl.DataFrame) -> SortedEvents:
        users, items = map_in_threads(EncodedIds.from_series, (rows["user"], rows["item"]))
        pair = users.index.astype(np.int64) * len(items.distinct) + items.index
        order = _argsort_stable(pair)
        is_pair_start = np.diff(pair := pair[order], prepend=-1) > 0
        values = [name for name in VALUE_COLUMNS if rows[name].count()]
        order_values = [name for name in OPTIONAL_LOG if name in rows and rows[name].count()]
        if values and len(tied := np.flatnonzero(~is_pair_start | np.append(~is_pair_start[1:], False))):
            repeats = rows.select(values)[order[tied]].with_columns(pair=pair[tied], row=order[tied])
            order[tied] = repeats.sort("pair", *values, "row")["row"]
        users, items = map_in_threads(lambda ids: ids.select_rows(order), (users, items))
        # A gather is random access, so ids come from the small dictionaries and all-null columns are skipped.
        source = pl.Series("source", order, pl.UInt32)
        gathers = [(ids.distinct, pl.Series(ids.index)) for ids in (users, items)] + [
            (rows[name], source) for name in values + order_values
        ]
        rows = rows.with_columns(source, *map_in_threads(lambda gather: gather[0].rechunk().gather(gather[1]), gathers))
        return cls(rows, users, items, is_pair_start)

    def drop_rows(self, drop_mask: Mask) -> SortedEvents:
        if not drop_mask.any():
            return self
        is_pair_start = np.diff(np.cumsum(self.is_pair_start)[~drop_mask], prepend=0) > 0
        return SortedEvents(
            self.rows.filter(~drop_mask),
            self.users.select_rows(~drop_mask),
            self.items.select_rows(~drop_mask),
            is_pair_start,
        )

    def compute_positions(self) -> pl.Series:
        """Return each row's index among its user's events: by timestamp, nulls first, and then by input order."""
        order = _argsort_stable(self.rows["source"].to_numpy().astype(np.int64))
        if (times := self.rows["timestamp"].dt.epoch("us")).count():
            offsets = times - times.min()
            resolution = max(int(np.gcd.reduce(offsets.drop_nulls().to_numpy())), 1)  # shorter keys sort faster
            order = order[_argsort_stable((offsets // resolution + 1).fill_null(0).to_numpy()[order])]
        order = order[_argsort_stable(self.users.index[order].astype(np.int64))]
        counts, positions = self.users.count_rows(), np.empty(len(order), np.int32)
        positions[order] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        return pl.Series(positions)

    def find_duplicates(self) -> Mask:
        """Return the mask of rows that equal the preceding row in every role."""
        is_duplicate = ~self.is_pair_start
        for column in (self.rows[name] for name in VALUE_COLUMNS if self.rows[name].count()):
            is_duplicate = is_duplicate & column.eq_missing(column.shift()).to_numpy()
        return is_duplicate

    def find_returned(self, returns: pl.DataFrame) -> Mask:
        """Return the mask of the pairs whose total weight is cancelled by the negative weights in `returns`."""
        weight = pl.col("weight").cast(pl.Float64).fill_null(1)
        returned_weights = returns.group_by("user", "item").agg(back=weight.sum())
        rows = self.rows.join(returned_weights, on=["user", "item"], how="left", maintain_order="left")
        is_fully_returned = weight.clip(0).sum().over("user", "item") + pl.col("back") <= 1e-6 * pl.col("back").abs()
        return rows.select(is_fully_returned.fill_null(False)).to_series().to_numpy()

    def find_below_minimum(self, min_items: int, min_users: int) -> tuple[Mask, Mask]:
        """Return the row masks of the users and of the items that iterative k-core filtering removes."""
        sides = [(self.users.index[self.is_pair_start], min_items), (self.items.index[self.is_pair_start], min_users)]
        is_rare = np.zeros((2, self.is_pair_start.sum()), bool)
        previous_count = -1
        while previous_count < (previous_count := is_rare.sum()):
            for side, (index, minimum) in enumerate(sides):
                is_remaining = ~is_rare.any(axis=0)
                is_rare[side] |= is_remaining & (np.bincount(index, is_remaining)[index] < minimum)
        pair = np.cumsum(self.is_pair_start) - 1
        return is_rare[0][pair], is_rare[1][pair]


def _argsort_stable(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return a stable argsort. Packing each index into its key's low bits and sorting is several times faster."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return pl.Series(keys).arg_sort().to_numpy().astype(np.int64)
    packed = keys << bits | np.arange(len(keys))
    packed.sort()
    return packed & ((1 << bits) - 1)
