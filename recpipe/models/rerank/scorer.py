"""Scores and explains with the candidate generators and the network."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from recpipe.core.query import NO_ITEM, Query
from recpipe.core.reasons import ExplainingScorer, Explanations, Reason
from recpipe.core.scorer import ItemScorer, SparseProduct
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.threads import map_batches
from recpipe.models.rerank.candidates import gather_pair_values
from recpipe.models.rerank.features import BLOCK_ROWS, Candidates, FeatureModel
from recpipe.models.rerank.network import Network
from recpipe.models.sequence.history import History
from recpipe.models.sequence.matrices import build_identity, pack_rows, stack_matrices
from recpipe.models.sequence.scorer import build_tie_break, find_source_items, select_distinct_rows

_MIN_PROBABILITY = 1e-8  # above every tie-break
_MIN_LOGIT_GAIN = 0.2  # a smaller contribution of the history is not reported as the reason


@dataclass(frozen=True)
class RerankScorer(FeatureModel, Network, ExplainingScorer, kind="rerank"):
    """A candidate's score is its softmax probability among the row's candidates. Other items follow by popularity."""

    def score_all_items(self, query: Query) -> Tensor:
        return self._score_candidates(query).to_dense_transpose().T.add_(build_tie_break(self.popularity))

    def get_sparse_product(self, query: Query) -> SparseProduct:
        distinct_query, rows = select_distinct_rows(query)
        identity, base = build_identity(len(distinct_query), rows.device), ItemScorer(build_tie_break(self.popularity))
        return SparseProduct(identity, rows, self._score_candidates(distinct_query), base)

    def explain_items(self, query: Query, items: Tensor) -> Explanations:
        """The reason is the kind of evidence without whose features the logit falls most.

        Transitions and shared users replace each other, so they are removed together. Their gain goes to the one with
        the higher relative score.
        """
        matrix, features, _, feature_reasons, _ = self.generate_candidates(query)
        sources, logits = self._find_sources(query, items), self.compute_logits(features)
        masks = {reason: items.new_tensor(feature_reasons) == reason for reason in sources}
        transition_scores, shared_user_scores = (
            (features * masks[reason])[:, : self.score_count].amax(1)
            for reason in (Reason.FOLLOWS, Reason.SHARED_USERS)
        )
        behaviour_gains = logits - self.compute_logits(features * ~(masks[Reason.FOLLOWS] | masks[Reason.SHARED_USERS]))
        gains_by_reason = {
            Reason.FOLLOWS: behaviour_gains * (transition_scores >= shared_user_scores),
            Reason.SHARED_USERS: behaviour_gains * (transition_scores < shared_user_scores),
        } | {
            reason: logits - self.compute_logits(features * ~masks[reason])
            for reason in (Reason.OWN_ITEM, Reason.SIMILAR)
        }
        gains = torch.stack([gains_by_reason[reason] for reason in sources], 1)
        gains = gather_pair_values(matrix, gains, pack_rows(items, torch.ones_like(items).float(), self.item_count))
        source_items = torch.stack(list(sources.values()), 2)
        largest_gains, indices = (gains.view(source_items.shape) * (source_items != NO_ITEM)).max(2)
        is_personal = largest_gains > _MIN_LOGIT_GAIN
        return Explanations(
            items.new_tensor(list(sources))[indices].where(is_personal, Reason.TRENDING),
            source_items.gather(2, indices[:, :, None]).squeeze(2).where(is_personal, NO_ITEM),
        ).mark_new_items(self.is_new[items])

    def _score_candidates(self, query: Query) -> SparseMatrix:
        blocks = [query[start : start + BLOCK_ROWS] for start in range(0, max(len(query), 1), BLOCK_ROWS)]
        if len(blocks) == 1:
            return self._score_block(query)
        return stack_matrices(list(map_batches(self._score_block, blocks)))

    def _score_block(self, query: Query) -> SparseMatrix:
        return self.compute_probabilities(self.generate_candidates(query))

    def compute_probabilities(self, candidates: Candidates) -> SparseMatrix:
        matrix, probabilities = candidates.matrix, torch.full_like(candidates.logit_offsets, _MIN_PROBABILITY)
        for weight, network_logits in self.compute_mixture_logits(candidates.features):
            logits = network_logits + candidates.logit_offsets
            max_logits = logits.new_full((matrix.shape[0],), -torch.inf).scatter_reduce_(0, matrix.rows, logits, "amax")
            odds = (logits - max_logits.index_select(0, matrix.rows)).exp_()
            totals = torch.zeros_like(max_logits).index_add_(0, matrix.rows, odds)
            probabilities.addcdiv_(odds, totals.index_select(0, matrix.rows), value=weight)
        return replace(matrix, values=probabilities)

    def _find_sources(self, query: Query, items: Tensor) -> dict[Reason, Tensor]:
        """Return, per personal reason, the history item that supports each of the (B, C) `items` most, or NO_ITEM."""
        profiles = self.build_profiles(History.from_query(query, self.item_count, self.is_ordered))
        identity = build_identity(self.item_count, items.device)

        def find_generator_sources(profile_name: str, matrix_name: str) -> Tensor:
            profile = self.shift_profile(profiles[profile_name], matrix_name)
            rows = find_source_items(profile, self.matrix, identity, items)
            return (rows - self.first_rows[matrix_name]).where(rows != NO_ITEM, NO_ITEM)

        ridge_sources = find_generator_sources("long_term", "ridge")
        cooccurrence_sources = find_generator_sources("long_term", "cooccurrences")
        return {
            Reason.OWN_ITEM: find_generator_sources("own", "identity"),
            Reason.FOLLOWS: find_generator_sources("recent", "transitions"),
            Reason.SHARED_USERS: cooccurrence_sources.where(cooccurrence_sources != NO_ITEM, ridge_sources),
            Reason.SIMILAR: find_source_items(profiles["long_term"], self.token_vectors, self.token_vectors, items),
        }
