"""Every reported metric of one model, with intervals."""

from collections.abc import Sequence

from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Ratings
from recpipe.evaluation.intervals import Estimate, bootstrap_ratios
from recpipe.evaluation.lists import compute_accuracy, compute_gini, find_hits, measure_exposure, split_hits_by_tail
from recpipe.evaluation.ratings import compute_rating_metrics
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.lists import has_positives
from recpipe.ranking.top_k import NO_ITEM


def summarise_lists(
    items: Tensor, users: Tensor, truth: SparseMatrix, dataset: Dataset, ks: Sequence[int]
) -> dict[str, Estimate]:
    """Return the list metrics over warm users. Cold users get the fallback, and have the prefix `cold_`."""
    hits, relevant_counts = find_hits(items, users, truth), truth.row_counts[users]
    is_warm, parts = has_positives(dataset.graph, users), split_hits_by_tail(hits, items, users, truth, dataset.graph)
    groups = {
        "": (hits, relevant_counts * is_warm),
        **{f"{name}_": (part_hits, counts * is_warm) for name, (part_hits, counts) in parts.items()},
        "cold_": (hits, relevant_counts * ~is_warm),
    }
    new_item_start, has_new_items = dataset.graph.item_count, dataset.item_count > dataset.graph.item_count
    if has_new_items:
        new_counts = truth.filter_entries(truth.columns >= new_item_start).row_counts[users]
        groups["new_item_"] = hits & (items >= new_item_start), new_counts * is_warm
    ratios, exposure = {}, {}
    for k in ks:
        for prefix, (group_hits, counts) in groups.items():
            for name, values in compute_accuracy(group_hits, counts.clamp(min=1), k).items():
                if not prefix or name in ("recall", "ndcg"):
                    ratios[f"{prefix}{name}@{k}"] = values * (counts > 0), counts > 0
        listed_items = items[is_warm, :k]
        if len(listed_items := listed_items[listed_items != NO_ITEM]):
            list_counts = listed_items.bincount(minlength=dataset.item_count).double()
            tail_share, coverage = measure_exposure(listed_items, dataset)
            pair_count = len(listed_items) * max(int(is_warm.sum()) - 1, 1)
            exposure[f"coverage@{k}"] = coverage
            exposure[f"gini@{k}"] = compute_gini(list_counts)
            exposure[f"tail_share@{k}"] = tail_share
            if has_new_items:
                exposure[f"new_item_share@{k}"] = float((listed_items >= new_item_start).double().mean())
            exposure[f"overlap@{k}"] = float((list_counts * (list_counts - 1)).sum()) / pair_count
    return bootstrap_ratios(ratios) | {name: Estimate(value) for name, value in exposure.items()}


def summarise_ratings(predicted: Tensor, actual: Ratings, threshold: float) -> dict[str, Estimate]:
    _, user, counts = actual.users.unique(return_inverse=True, return_counts=True)
    error = (predicted - actual.values).double()
    squared, absolute = (error.new_zeros(len(counts)).index_add_(0, user, e) for e in (error.square(), error.abs()))
    errors = bootstrap_ratios({"rmse": (squared, counts), "mae": (absolute, counts)})
    errors["rmse"] = Estimate(*(bound**0.5 for bound in errors["rmse"] if bound is not None))
    pooled = compute_rating_metrics(predicted, actual.values, threshold)
    return {name: errors.get(name, Estimate(value)) for name, value in pooled.items()}
