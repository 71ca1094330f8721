"""Ranking metrics, one value per user. docs/reference/metrics.md has the definitions."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.top_k import NO_ITEM

HEAD_SHARE = 0.2


def find_hits(items: Tensor, users: Tensor, truth: SparseMatrix) -> Tensor:
    """Return the (N, K) mask of the entries of `items` that are in the user's row of `truth`."""
    return truth.contains_pairs(users[:, None], items) & (items != NO_ITEM)


def compute_accuracy(hits: Tensor, relevant_counts: Tensor, k: int) -> dict[str, Tensor]:
    """Return each user's metrics at `k`. Every value of `relevant_counts` is above 0."""
    gains = hits[:, :k].double()
    ranks = torch.arange(1, max(gains.shape[1], min(k, int(relevant_counts.max()))) + 1, device=hits.device).double()
    discount = 1 / torch.log2(ranks + 1)
    listed = slice(gains.shape[1])
    hit_counts, max_hit_counts = gains.sum(1), relevant_counts.clamp(max=k)
    return {
        "recall": hit_counts / relevant_counts,
        "capped_recall": hit_counts / max_hit_counts,
        "precision": hit_counts / k,
        "ndcg": gains @ discount[listed] / discount.cumsum(0)[max_hit_counts - 1],
        "map": (gains * gains.cumsum(1) / ranks[listed]).sum(1) / max_hit_counts,
        "mrr": (gains / ranks[listed]).amax(1),
        "hit_rate": (hit_counts > 0).double(),
    }


def get_head_mask(degree: Tensor) -> Tensor:
    """Return the mask of the HEAD_SHARE with the highest `degree`, among the items that have an edge."""
    return degree.argsort(descending=True, stable=True).argsort() < int(HEAD_SHARE * int((degree > 0).sum()))


def get_tail_mask(graph: Graph, width: int = 0) -> Tensor:
    """Return the mask of the items outside the head, padded with True to `width` for items that `graph` lacks."""
    head = get_head_mask(graph.active_edges.columns.bincount(minlength=graph.item_count))
    return ~pad(head, (0, max(width - len(head), 0)))


def split_hits_by_tail(
    hits: Tensor, items: Tensor, users: Tensor, truth: SparseMatrix, graph: Graph
) -> dict[str, tuple[Tensor, Tensor]]:
    """Return, for `head` and `tail`, the `hits` on those items and each user's number of such items in `truth`."""
    is_tail = get_tail_mask(graph, truth.width)
    tail_counts = truth.filter_entries(is_tail[truth.columns]).row_counts[users]
    return {
        "head": (hits & ~is_tail[items], truth.row_counts[users] - tail_counts),
        "tail": (hits & is_tail[items], tail_counts),
    }


def measure_exposure(items: Tensor, dataset: Dataset) -> tuple[float, float]:
    """Return the share of the entries of `items` that are tail items, and the share of the dataset's items listed."""
    listed_items = items[items != NO_ITEM]
    tail_count = int(get_tail_mask(dataset.graph, dataset.item_count)[listed_items].sum())
    return tail_count / max(len(listed_items), 1), len(listed_items.unique()) / dataset.item_count


def compute_gini(list_counts: Tensor) -> float:
    """Return the Gini coefficient: 0 if every item is in equally many lists, and near 1 if a few items fill them."""
    sorted_counts, item_count = list_counts.double().sort().values, len(list_counts)
    return float(
        torch.arange(1 - item_count, item_count, 2, device=sorted_counts.device).double()
        @ sorted_counts
        / (item_count * sorted_counts.sum())
    )
