"""Popularity, and the simple baselines that are derived from it."""

import math
from dataclasses import dataclass, replace

import torch

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.scorer import ItemNeighbourScorer, ItemScorer, Scorer, TwoHopScorer, VisitorModel
from recpipe.evaluation.validation import Validation
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.popular.settings import BaselineVariant, PopularSettings
from recpipe.training.context import FitContext, FitResult, TrainingStep

_HALF_LIFE_COUNT = 10
_TIE_BREAK_SCALE = 1e-3


@dataclass(frozen=True)
class OwnItemScorer(TwoHopScorer, kind="own-items"):
    """`first` holds the users' scores for their own items, and `second` is the identity."""

    def get_visitor_model(self) -> VisitorModel:
        scorer = ItemNeighbourScorer(self.second, torch.zeros_like(self.tie_break))
        return VisitorModel(scorer, is_exact=False, is_linear=True)


def fit_model(settings: PopularSettings, dataset: Dataset, context: FitContext) -> FitResult:
    graph, validation = dataset.graph, context.validation
    if not settings.strongest:
        return FitResult(ItemScorer(graph.positive_matrix.sum_columns() / graph.user_count))
    if validation is None:
        return FitResult(
            build_baseline(graph, BaselineVariant.from_hyperparameters(context.selected_hyperparameters)),
            dict(context.selected_hyperparameters),
        )
    return select_baseline(graph, validation)


def select_baseline(graph: Graph, validation: Validation) -> FitResult:
    """Fit the variant with the highest validation NDCG. The simplest wins a tie."""
    variants = list_variants(graph, allow_repeats=validation.holdout.seen is None or graph.is_seen is not None)
    ndcg = {variant: validation.compute_ndcg(build_baseline(graph, variant)) for variant in variants}
    best = max(ndcg, key=ndcg.__getitem__)
    history = [TrainingStep(variant.name, 0, None, value) for variant, value in ndcg.items()]
    return FitResult(build_baseline(graph, best), best._asdict(), history)


def list_variants(graph: Graph, allow_repeats: bool) -> list[BaselineVariant]:
    """Return the variants, simplest first. Half-lives are powers of two, descending from the graph's time span."""
    half_lives: list[float | None] = [None]
    if graph.ages is not None and (span_days := float(graph.ages.max())) > 0:
        half_lives += [2.0 ** (math.floor(math.log2(span_days)) - step) for step in range(_HALF_LIFE_COUNT)]
    return [BaselineVariant(days, own_items) for own_items in (False, True)[: 1 + allow_repeats] for days in half_lives]


def build_baseline(graph: Graph, variant: BaselineVariant, histories: Graph | None = None) -> Scorer:
    """Popularity ignores edge weights. A user's own items rank above all others, by edge weight times decay.

    Own items come from `histories`, which may have later events and more items than `graph`, its default.
    """
    histories = histories or graph
    positives, popularity = histories.positive_matrix, graph.compute_popularity(variant.popularity_half_life_days)
    if not variant.own_items_first:
        return ItemScorer(popularity / graph.user_count)
    items = torch.arange(graph.item_count, device=graph.device)
    identity = SparseMatrix.from_coordinates(items, items, None, (graph.item_count, graph.item_count))
    decay = histories.compute_decay(variant.popularity_half_life_days)
    own_scores = replace(positives, values=_TIE_BREAK_SCALE + positives.values * decay)
    if histories.item_count > graph.item_count:
        own_scores = replace(own_scores.filter_entries(own_scores.columns < graph.item_count), width=graph.item_count)
    return OwnItemScorer(own_scores, identity, _TIE_BREAK_SCALE * popularity / popularity.max())
