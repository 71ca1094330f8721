"""Estimates of missing ratings, by the rule of scikit-learn's `KNNImputer`, for a bounded set of cells."""

import torch
from torch import Tensor

from recpipe.core.graph import Graph, Ratings
from recpipe.impute.settings import ImputeSettings
from recpipe.kernels.neighbours import compute_nearest_means
from recpipe.kernels.sparse import SparseMatrix


def impute_ratings(graph: Graph, settings: ImputeSettings) -> Ratings:
    """Return estimates for the blank ratings and the added cells, sorted by user and item."""
    if settings.method == "none" or not len(graph.rated):
        return Ratings(graph.users[:0], graph.items[:0], graph.ratings[:0])
    blanks = (graph.users * graph.item_count + graph.items)[graph.ratings.isnan() & graph.is_active]
    cells = torch.cat([blanks, _sample_added_cells(graph, settings)]).sort().values
    users, items = cells // graph.item_count, cells % graph.item_count
    return Ratings(users, items, estimate_ratings(graph, users, items, settings.neighbours))


def estimate_ratings(graph: Graph, users: Tensor, items: Tensor, neighbours: int) -> Tensor:
    """Return the item's mean rating among the user's nearest neighbours, else its mean, else the global mean."""
    rated = graph.rated
    if not len(users):
        return rated.values[:0]
    matrix = SparseMatrix.from_coordinates(rated.users, rated.items, rated.values, graph.shape)
    item_means = (matrix.T.sum_rows() / matrix.T.row_counts).nan_to_num(float(rated.values.mean()))
    means = compute_nearest_means(matrix, users, items, neighbours)
    return means.where(~means.isnan(), item_means[items])


def _sample_added_cells(graph: Graph, settings: ImputeSettings) -> Tensor:
    """Pair users and items that have fewer than `min_ratings` with partners sampled by rating count."""
    rated = graph.rated
    generator = torch.Generator().manual_seed(0)  # the cells depend on the graph alone
    limit = int(settings.max_added_share * len(rated))

    def repeat_sparse_nodes(nodes: Tensor, active_counts: Tensor) -> Tensor:
        missing_counts = (settings.min_ratings - nodes.bincount(minlength=len(active_counts))).clamp(min=0)
        return torch.repeat_interleave(missing_counts * (active_counts > 0))

    def sample_partners(nodes: Tensor, count: int) -> Tensor:
        return nodes[torch.randint(len(nodes), (count,), generator=generator).to(graph.device)]

    sparse_users, sparse_items = (
        repeat_sparse_nodes(rated.users, graph.active_edges.row_counts),
        repeat_sparse_nodes(rated.items, graph.active_edges.T.row_counts),
    )
    users = torch.cat([sparse_users, sample_partners(rated.users, len(sparse_items))])
    items = torch.cat([sample_partners(rated.items, len(sparse_users)), sparse_items])
    cells: Tensor = (users * graph.item_count + items)[~graph.edge_matrix.contains_pairs(users, items)].unique()
    return cells[torch.randperm(len(cells), generator=generator)[:limit].to(graph.device)]
