"""Generates the candidates of a block of rows, and the reranker's features of each candidate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recpipe.core.query import Query
from recpipe.core.reasons import Reason
from recpipe.kernels.neighbours import get_csr_arrays
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.rerank.candidates import (
    compute_affinities,
    compute_inner_products,
    gather_pair_values,
    propose_candidates,
)
from recpipe.models.rerank.periods import PERIOD_STRIDES, build_period_profile
from recpipe.models.rerank.statistics import describe_pairs, describe_rows
from recpipe.models.sequence.history import History
from recpipe.models.sequence.matrices import stack_matrices

if TYPE_CHECKING:
    from recpipe.kernels.neighbour_loops import Csr

BLOCK_ROWS = 256
_MIN_OWN_WEIGHT = 0.2


class Generator(NamedTuple):
    """Scores items by `profile @ matrix`."""

    profile: str
    matrix: str
    quota: float  # the number of its candidates, as a multiple of the `candidates` setting
    reason: Reason


# Each has two features: its score, and that divided by the score of its best candidate.
_SCORED_GENERATORS = (
    Generator("latest", "transitions", 0.5, Reason.FOLLOWS),
    Generator("previous", "transitions", 0.1, Reason.FOLLOWS),
    Generator("recent", "transitions", 1.0, Reason.FOLLOWS),
    Generator("latest", "cooccurrences", 0.3, Reason.SHARED_USERS),
    Generator("recent", "cooccurrences", 0.5, Reason.SHARED_USERS),
    Generator("long_term", "cooccurrences", 0.5, Reason.SHARED_USERS),
    Generator("recent", "ridge", 0.5, Reason.SHARED_USERS),
    Generator("long_term", "ridge", 1.0, Reason.SHARED_USERS),
    Generator("long_term", "recent_ridge", 1.0, Reason.SHARED_USERS),
    Generator("recent", "content", 0.5, Reason.SIMILAR),
    Generator("long_term", "new_content", 0.5, Reason.SIMILAR),
    Generator("own", "identity", 1.5, Reason.OWN_ITEM),
    Generator("short_periods", "short_periods", 0.3, Reason.TRENDING),
    Generator("long_periods", "long_periods", 0.5, Reason.TRENDING),
)
# Their matrices have one row, and their scores are among the item features.
_SHARED_GENERATORS = (
    Generator("constant", "short_trend", 0.5, Reason.TRENDING),
    Generator("constant", "window_trend", 0.8, Reason.TRENDING),
    Generator("constant", "popularity", 0.5, Reason.TRENDING),
    Generator("constant", "new_items", 0.5, Reason.TRENDING),
)


class Candidates(NamedTuple):
    matrix: SparseMatrix  # (rows, items), with values of 1
    features: Tensor  # (entries of `matrix`, F)
    logit_offsets: Tensor  # (entries of `matrix`,) added to the network's output
    feature_reasons: list[Reason]  # the kind of evidence of each feature; TRENDING if it is not about the history
    is_trend: list[bool]  # whether each feature measures what is popular now rather than over the whole log


@dataclass(frozen=True)
class FeatureModel:
    """The candidate generators and item features of one cutoff. All else comes from the query."""

    matrix: SparseMatrix  # the generators' matrices, stacked
    first_rows: dict[str, int]  # of each of those in `matrix`
    item_features: Tensor  # (items, F), the first `trend_count` of which measure trends
    trend_count: int
    averaged_features: Tensor  # (items, F) their means over a history describe its row
    popularity: Tensor  # (items,) shares of recent events
    is_new: Tensor  # (items,)
    new_item_offset: float  # added to the logit of a new item
    embeddings: Tensor  # (items, D) unit rows, from the spectrum of the co-occurrences
    token_vectors: SparseMatrix  # (items, tokens)
    token_groups: Tensor  # (tokens,) each group has its own affinity features
    period_starts: Tensor
    window_days: float
    gap_days: float
    type_count: int
    is_ordered: bool
    exclude_seen: bool
    candidates: int

    @property
    def item_count(self) -> int:
        return self.matrix.width

    @property
    def score_count(self) -> int:
        """The number of generators with features. Their relative scores are the first features."""
        return len(self._scored_generators)

    def generate_candidates(self, query: Query) -> Candidates:
        """Call it on at most `BLOCK_ROWS` rows, to bound memory."""
        history = History.from_query(query, self.item_count, self.is_ordered)
        profiles = self.build_profiles(history)
        generators = [*self._scored_generators, *_SHARED_GENERATORS]
        matrix, scores, best_scores = propose_candidates(
            stack_matrices([self.shift_profile(profiles[profile], name) for profile, name, *_ in generators]),
            self._matrix_arrays,
            [max(round(generator.quota * self.candidates), 1) for generator in generators],
            self._find_exclusions(query),
        )
        scores, best_scores = scores[:, : self.score_count], best_scores[:, : self.score_count]
        relative_scores = scores / best_scores.where(best_scores > 0, torch.inf).index_select(0, matrix.rows)
        pair_features = describe_pairs(history, self.window_days, self.gap_days, self.type_count)
        item_means = profiles["long_term"] @ self.averaged_features
        row_features = torch.cat([describe_rows(history, self.window_days, self.gap_days), item_means], 1)
        other_features = [
            (self.item_features.index_select(0, matrix.columns), Reason.TRENDING),
            (row_features.index_select(0, matrix.rows), Reason.TRENDING),
            (gather_pair_values(history.pairs, pair_features, matrix), Reason.OWN_ITEM),
            *(
                (compute_affinities(profiles[name], self.token_vectors, self.token_groups, matrix), Reason.SIMILAR)
                for name in ("latest", "recent", "long_term")
            ),
            (self._compute_cosines([profiles["recent"], profiles["long_term"]], matrix), Reason.SHARED_USERS),
        ]
        all_features = torch.cat([relative_scores, scores, *(features for features, _ in other_features)], 1)
        is_trend = 2 * [generator.matrix == "recent_ridge" for generator in self._scored_generators]
        is_trend += [index < self.trend_count for index in range(all_features.shape[1] - len(is_trend))]
        return Candidates(
            matrix,
            all_features,
            self.is_new[matrix.columns] * self.new_item_offset,
            2 * [generator.reason for generator in self._scored_generators]
            + [reason for features, reason in other_features for _ in range(features.shape[1])],
            is_trend,
        )

    def build_profiles(self, history: History) -> dict[str, SparseMatrix]:
        rows = torch.arange(history.row_count, device=history.ages.device)
        own_weights = _MIN_OWN_WEIGHT + history.compute_decay(self.window_days) + 1 / (1 + history.positions)
        return {
            "latest": history.build_latest_profile(),
            "previous": history.build_previous_profile(),
            "recent": history.build_recent_profile(self.gap_days),
            "long_term": history.build_long_term_profile(),
            "own": history.build_matrix(history.reduce_by_pair(own_weights)),
            "constant": SparseMatrix.from_coordinates(rows, torch.zeros_like(rows), None, (len(rows), 1)),
        } | {
            name: build_period_profile(history, self.period_starts[::stride])
            for name, stride in PERIOD_STRIDES.items()
            if name in self.first_rows
        }

    def shift_profile(self, profile: SparseMatrix, matrix_name: str) -> SparseMatrix:
        """Return `profile` with the columns that select the rows of `matrix_name` in the stacked matrix."""
        return replace(profile, columns=profile.columns + self.first_rows[matrix_name], width=self.matrix.shape[0])

    def _compute_cosines(self, profiles: list[SparseMatrix], candidates: SparseMatrix) -> Tensor:
        """Return (entries of `candidates`, profiles): the cosine of an item's embedding and a profile's mean one."""
        row_vectors = torch.stack([normalize(profile @ self.embeddings) for profile in profiles], 1)
        return compute_inner_products(row_vectors, self.embeddings, candidates)

    def _find_exclusions(self, query: Query) -> SparseMatrix:
        """Return the items that no list will hold, so that they use up no generator's quota."""
        events = query.events
        matrix = SparseMatrix(events.offsets, events.items, events.amounts, self.item_count)
        return matrix.filter_entries((events.is_target | ~events.is_positive) & self.exclude_seen)

    @property
    def _scored_generators(self) -> list[Generator]:
        return [generator for generator in _SCORED_GENERATORS if generator.matrix in self.first_rows]

    @cached_property
    def _matrix_arrays(self) -> "Csr":
        offsets, columns, values = get_csr_arrays(self.matrix)
        return offsets, columns.astype(np.uint32), values  # the loop is bound by memory bandwidth
