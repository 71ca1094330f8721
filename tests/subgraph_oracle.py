"""A reference implementation of LGCF's subgraph extraction, for testing and benchmarking the compiled kernel."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

_UINT64_MASK = 2**64 - 1


def draw_splitmix(position):
    state = position * 0x9E3779B97F4A7C15 & _UINT64_MASK
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & _UINT64_MASK
    state = (state ^ state >> 27) * 0x94D049BB133111EB & _UINT64_MASK
    return divmod(state ^ state >> 31, 2**32)


def build_bipartite_graph(interactions):
    """Return the bipartite adjacency matrix, with user nodes before item nodes."""
    interactions = sparse.csr_array(interactions)
    return sparse.block_array([[None, interactions], [interactions.T, None]], format="csr").sorted_indices()


def get_neighbours(graph, node, hidden_edge):
    row = graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
    return row[row != sum(hidden_edge) - node] if node in hidden_edge else row


def extract_reference_subgraph(graph, user, item, hidden_item, steps, restart, seed):
    """Return the nodes (the pair first), their labels and their adjacency matrix. All ids are nodes of `graph`."""
    visited = set()
    for start in (user, item):
        node = start
        for step in range(steps):
            restart_draw, neighbour_draw = draw_splitmix(seed + (start << 32) + step)
            row = get_neighbours(graph, node, (user, hidden_item))
            node = (
                start
                if restart_draw < int(restart * 2**32) or not len(row)
                else int(row[neighbour_draw * len(row) >> 32])
            )
            visited.add(node)
    nodes = np.array([user, item, *sorted(visited - {user, item})])
    adjacency = graph[nodes][:, nodes].toarray()
    adjacency[0, nodes == hidden_item] = adjacency[nodes == hidden_item, 0] = 0

    def compute_distances(source, deleted):
        remaining = adjacency.copy()
        remaining[deleted] = remaining[:, deleted] = 0
        return dijkstra(sparse.csr_array(remaining), indices=source, unweighted=True)[2:]

    user_distances, item_distances = compute_distances(0, 1), compute_distances(1, 0)
    with np.errstate(invalid="ignore"):
        half, odd = divmod(user_distances + item_distances, 2)
    labels = np.where(
        np.isfinite(user_distances + item_distances),
        1 + np.minimum(user_distances, item_distances) + half * (half + odd - 1),
        0,
    )
    return nodes, np.concatenate([[1, 1], labels]).astype(int), adjacency
