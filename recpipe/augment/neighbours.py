"""Neighbour searches for tail items. Both return an (I, I) sparse matrix of similarities."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recpipe.cluster import kmeans
from recpipe.core.graph import Graph
from recpipe.evaluation.holdout import sample_rows
from recpipe.kernels.neighbours import find_largest_products
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix

_CLUSTER_SAMPLE, _SAMPLE_PER_CLUSTER = 2000, 30
_BLOCK_SCORES = 2**20


def find_structural_neighbours(
    graph: Graph, tail: Tensor, eligible: Tensor, size: int, discounted: bool
) -> SparseMatrix:
    """Return the `size` `eligible` items that share the most users with each `tail` item.

    Raw counts select the same few popular items for every tail item. `discounted` divides a count by the square root of
    both items' popularity, and weights each user by the inverse square root of their degree.
    """
    positive_matrix, exponent = graph.positive_matrix, -0.5 if discounted else 0.0
    item_scales = compute_safe_power(positive_matrix.T.sum_rows(), exponent)
    item_user_matrix = positive_matrix.T.scale_entries(item_scales).filter_entries(tail[positive_matrix.T.rows])
    user_item_matrix = positive_matrix.scale_entries(
        compute_safe_power(positive_matrix.sum_rows(), exponent), item_scales
    ).filter_entries(eligible[positive_matrix.columns])
    return find_largest_products(item_user_matrix, user_item_matrix, size)


def find_semantic_neighbours(
    vectors: Tensor, tail: Tensor, eligible: Tensor, size: int, cluster_count: int
) -> SparseMatrix:
    """Return the `size` `eligible` items in each `tail` item's k-means cluster with the largest positive cosine."""
    unit_vectors = normalize(vectors)
    points = unit_vectors[
        sample_rows((tail | eligible).nonzero().squeeze(1), max(_CLUSTER_SAMPLE, _SAMPLE_PER_CLUSTER * cluster_count))
    ]
    centres = kmeans.run_kmeans(points, kmeans.seed_centres(points, min(cluster_count, len(points)), 1)[0])
    labels = kmeans.find_nearest_centres(unit_vectors, centres[None])[1][0]
    entries = []
    for label in range(len(centres)):
        items, others = (((labels == label) & mask).nonzero().squeeze(1) for mask in (tail, eligible))
        candidates = unit_vectors[others].T
        for block in items.split(max(1, _BLOCK_SCORES // max(len(others), 1))):
            cosines, top_indices = (unit_vectors[block] @ candidates).topk(min(size + 1, len(others)))
            is_neighbour = (others[top_indices] != block[:, None]) & (cosines > 0)
            is_neighbour &= is_neighbour.cumsum(1) <= size
            entries.append(
                (
                    block[:, None].expand_as(top_indices)[is_neighbour],
                    others[top_indices][is_neighbour],
                    cosines[is_neighbour],
                )
            )
    rows, columns, values = (torch.cat(parts) for parts in zip(*entries, strict=True))
    return SparseMatrix.from_coordinates(rows, columns, values, (len(unit_vectors), len(unit_vectors)))
