"""User and item segments: clustering, assignment of a refit's new nodes, and typical items."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recpipe.cluster.genetic import evolve_centres
from recpipe.cluster.kmeans import find_nearest_centres, run_kmeans, seed_centres
from recpipe.cluster.settings import ClusterSettings
from recpipe.core.graph import Graph
from recpipe.core.query import Query
from recpipe.core.scorer import FunctionScorer
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.top_k import NO_ITEM, select_top_k

TYPICAL_ITEM_COUNT = 10
_MIN_SUPPORT_COUNT, _MIN_SUPPORT_SHARE = 3, 0.01  # positive users of a typical item, and their share of the segment
_REFINEMENT_ROWS = 100_000


class Clustering(NamedTuple):
    labels: Tensor  # from 0, largest cluster first; none is empty
    centres: Tensor
    history: list[tuple[float, float]]  # minimum and mean SSE of the sample, per generation


@dataclass(frozen=True)
class Segments:
    users: Tensor
    items: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.users.max()) + 1, int(self.items.max()) + 1


def cluster_points(points: Tensor, settings: ClusterSettings, fit_mask: Tensor | None = None) -> Clustering:
    """Search for centres on a sample, refine them with k-means on more rows, then assign every row.

    If `fit_mask` is set, only its rows determine the centres.
    """
    fit_points = points if fit_mask is None else points[fit_mask]
    count = min(settings.clusters, len(fit_points))
    shuffled = fit_points[
        torch.randperm(len(fit_points), device=points.device)[: max(_REFINEMENT_ROWS, settings.sample)]
    ]
    sample = shuffled[: settings.sample]
    history: list[tuple[float, float]] = []
    if settings.method == "genetic":
        centres, history = evolve_centres(sample, count, settings.population, settings.generations)
    else:
        centres = seed_centres(sample, count, 1)[0]
    centres = run_kmeans(shuffled, centres)
    labels = find_nearest_centres(points, centres[None])[1][0]
    sizes = labels.bincount(minlength=count)
    order = sizes.argsort(descending=True, stable=True)
    return Clustering(order.argsort()[labels], centres[order[: int((sizes > 0).sum())]], history)


def assign_new_nodes(labels: Tensor, links: SparseMatrix) -> Tensor:
    """Assign each `NO_ITEM` node the most common segment among its two-hop neighbours, or else the largest."""
    membership = _encode_one_hot(labels.clamp(min=0)) * (labels != NO_ITEM)[:, None]
    segment_weights = links @ normalize(links.T @ membership, p=1)
    return labels.where(labels != NO_ITEM, segment_weights.argmax(1))


def find_typical_items(graph: Graph, segments: Segments) -> tuple[Tensor, Tensor]:
    """Return the typical items of each user segment and of each item segment.

    User segments rank items by share times log(1 + share / overall share), and item segments by popularity.
    Items below the minimum support are omitted, so a row may be short or empty.
    """
    membership = _encode_one_hot(segments.users)
    binary_matrix = SparseMatrix(
        graph.positive_matrix.offsets,
        graph.positive_matrix.columns,
        torch.ones_like(graph.positive_matrix.values),
        graph.item_count,
    )
    positive_counts = binary_matrix.T @ membership
    share = positive_counts / membership.sum(0)
    share_ratio = share / (graph.popularity / graph.user_count)[:, None]
    is_supported = (positive_counts >= _MIN_SUPPORT_COUNT) & (share >= _MIN_SUPPORT_SHARE)
    user_segment_scores = (share * share_ratio.log1p()).where(is_supported, -torch.inf)
    item_segment_scores = graph.popularity[:, None].where(_encode_one_hot(segments.items) > 0, -torch.inf)

    def select_top_items(scores: Tensor) -> Tensor:
        rows = torch.arange(scores.shape[1], device=graph.device)
        return select_top_k(
            FunctionScorer(lambda query: scores[:, query.rows].T),
            Query.from_indices(rows),
            TYPICAL_ITEM_COUNT,
            graph.popularity >= _MIN_SUPPORT_COUNT,
        ).items

    return select_top_items(user_segment_scores), select_top_items(item_segment_scores)


def _encode_one_hot(labels: Tensor) -> Tensor:
    return torch.eye(int(labels.max()) + 1, device=labels.device)[labels]
