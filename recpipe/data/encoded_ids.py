"""Dictionary encoding of ids, and id hashes that are stable across library versions."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class EncodedIds:
    distinct: pl.Series  # sorted
    index: NDArray[np.int32]  # for each row, the index of its id in `distinct`

    @classmethod
    def from_series(cls, ids: pl.Series, seed: int = 0) -> EncodedIds:
        # Grouping by hash, and sorting only the distinct ids, is several times faster than any sort of the text.
        encoded = ids.hash(seed).rechunk().to_arrow().dictionary_encode()
        group, example_rows = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), np.uint32)
        example_rows[group] = np.arange(len(ids), dtype=np.uint32)
        distinct = ids.gather(example_rows)
        if not (distinct.gather(group) == ids).all():  # hash collision
            return cls.from_series(ids, seed + 1)
        order = distinct.arg_sort()
        return cls(distinct.gather(order), order.arg_sort().to_numpy().astype(np.int32)[group])

    def select_rows(self, rows: NDArray[np.int64 | np.bool_]) -> EncodedIds:
        return EncodedIds(self.distinct, self.index[rows])

    def count_rows(self) -> NDArray[np.int64]:
        return np.bincount(self.index, minlength=len(self.distinct))

    def hash_ids(self, salt: str = "") -> Hashes:
        """Return the hash of `salt` + id for each distinct id."""
        salted = (salt + self.distinct).cast(pl.Binary).to_list()
        return np.fromiter(map(xxhash.xxh3_64_intdigest, salted), np.uint64, len(salted))


def mix_hashes(hashes: Hashes) -> Hashes:
    """Apply the SplitMix64 finaliser."""
    hashes = (hashes ^ (hashes >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ (hashes >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return hashes ^ (hashes >> np.uint64(31))
