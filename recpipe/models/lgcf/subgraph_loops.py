"""Compiled loops of `subgraphs.py`. A graph is passed as its CSR arrays, (offsets, neighbours), with sorted rows.

Unpredictable branches are written as arithmetic, and indices are unsigned so that numba omits its negative-index check.
Within a subgraph each node has a local index: 0 for the pair's user, 1 for its item, then in order of visit.
"""

import numpy as np

from recpipe.kernels.jit import Array, compile_kernel

_GOLDEN_GAMMA, _MIX_A, _MIX_B = (
    np.uint64(word) for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_NOT_FOUND = 2**62
_SCAN_RATIO = 16  # a row this many times longer than the subgraph is binary-searched, not scanned
_unsigned = np.uint64

HiddenEdge = tuple[int, int, int, int]  # (user, entry index in the user's row, item, entry index in the item's row)


@compile_kernel
def extract_subgraph_arrays(
    offsets: Array,
    neighbours: Array,
    log_degree_sums: Array,
    endpoints: Array,
    steps: int,
    restart_probability: float,
    seed: int,
    local_indices: Array,
) -> tuple[Array, ...]:
    """Return the arrays of `Subgraphs` for each (user, item, hidden item) column of `endpoints`.

    `log_degree_sums` is the sum of log(1 + degree) over each node's neighbours. `local_indices` is a scratch array with
    one element per node; it is all zeros on entry and on return.
    """
    pair_count, max_nodes = endpoints.shape[1], min(2 * steps + 2, len(local_indices)) + 1
    starts, row_offsets = np.zeros(pair_count + 1, np.int64), np.zeros(pair_count * max_nodes + 1, np.int64)
    nodes, labels, degrees = np.empty((3, pair_count * max_nodes), np.int64)
    columns, values = np.empty(4 * len(row_offsets), np.int64), np.empty(4 * len(row_offsets), np.float32)
    profiles = np.empty((pair_count, 2, 2), np.float32)
    edges, scratch = np.empty((max_nodes * max_nodes // 4 + 1, 2), np.uint32), np.empty((3, max_nodes), np.int64)
    for pair in range(pair_count):
        user, item, hidden_item, first = endpoints[0, pair], endpoints[1, pair], endpoints[2, pair], starts[pair]
        hidden_edge = (
            user,
            _find_entry(offsets, neighbours, user, hidden_item),
            hidden_item,
            _find_entry(offsets, neighbours, hidden_item, user),
        )
        pair_nodes, pair_degrees, pair_rows = nodes[first:], degrees[first:], row_offsets[first:]
        node_count = _run_random_walks(
            offsets,
            neighbours,
            item,
            hidden_edge,
            steps,
            int(restart_probability * 2**32),
            seed,
            local_indices,
            pair_nodes,
        )
        edge_count = _find_induced_edges(
            offsets, neighbours, hidden_edge, local_indices, pair_nodes, node_count, pair_degrees, edges
        )
        if row_offsets[first] + node_count + 2 * edge_count > len(columns):
            extra_capacity = len(columns) + 2 * edge_count
            columns = np.concatenate((columns, np.empty(extra_capacity, np.int64)))
            values = np.concatenate((values, np.empty(extra_capacity, np.float32)))
        _append_adjacency(edges, edge_count, first, node_count, pair_rows, columns, values, scratch)
        _label_nodes(pair_rows, columns, first, node_count, labels, scratch)
        for endpoint, (node, other) in enumerate(((user, hidden_item), (item, user))):
            hidden_count = offsets[node + 1] - offsets[node] - pair_degrees[endpoint]
            total = log_degree_sums[node] - hidden_count * np.log1p(offsets[other + 1] - offsets[other])
            profiles[pair, endpoint, 0], profiles[pair, endpoint, 1] = (
                np.log1p(pair_degrees[endpoint]),
                total / max(pair_degrees[endpoint], 1),
            )
        starts[pair + 1] = first + node_count
    total_nodes, total_entries = starts[-1], row_offsets[starts[-1]]
    return (
        starts,
        nodes[:total_nodes],
        labels[:total_nodes],
        degrees[:total_nodes],
        profiles,
        row_offsets[: total_nodes + 1],
        columns[:total_entries],
        values[:total_entries],
    )


@compile_kernel
def _find_entry(offsets: Array, neighbours: Array, node: int, other: int) -> int:
    """Return the index of `other` in the row of `node` in `neighbours`, or `_NOT_FOUND`."""
    low, high = offsets[node], offsets[node + 1]
    while low < high:
        middle = (low + high) >> 1
        below = neighbours[_unsigned(middle)] < other
        low, high = middle + 1 if below else low, high if below else middle
    return int(low) if low < offsets[node + 1] and neighbours[low] == other else _NOT_FOUND


@compile_kernel
def _draw_random_pair(seed: int, start: int, step: int) -> tuple[np.int64, np.int64]:
    """Return two 32-bit random numbers from SplitMix64, at a counter that depends only on the arguments."""
    state = np.uint64(seed + (start << 32) + step) * _GOLDEN_GAMMA
    state = (state ^ (state >> np.uint64(30))) * _MIX_A
    state = (state ^ (state >> np.uint64(27))) * _MIX_B
    state ^= state >> np.uint64(31)
    return np.int64(state >> np.uint64(32)), np.int64(np.uint32(state))


@compile_kernel
def _run_random_walks(
    offsets: Array,
    neighbours: Array,
    item: int,
    hidden_edge: HiddenEdge,
    steps: int,
    restart_threshold: int,
    seed: int,
    local_indices: Array,
    nodes: Array,
) -> int:
    """Write the visited nodes to `nodes` and return their count. `local_indices` receives each local index plus 1.

    The walks from the user and from the item are interleaved, so that their memory latencies overlap.
    """
    user, user_entry, hidden_item, item_entry = hidden_edge
    nodes[0], nodes[1], local_indices[user], local_indices[item], node_count = user, item, 1, 2, 2
    node, other_walk_node = user, item
    for iteration in range(2 * steps):
        start = item if iteration & 1 else user
        restart_draw, neighbour_draw = _draw_random_pair(seed, start, iteration >> 1)
        skipped_entry = min(
            user_entry if node == user else _NOT_FOUND, item_entry if node == hidden_item else _NOT_FOUND
        )
        degree = offsets[_unsigned(node + 1)] - offsets[_unsigned(node)] - (skipped_entry != _NOT_FOUND)
        if degree:
            entry = offsets[_unsigned(node)] + (neighbour_draw * degree >> 32)
            next_node = neighbours[_unsigned(entry + (entry >= skipped_entry))]
            node = next_node + (start - next_node) * (restart_draw < restart_threshold)
        is_new = local_indices[_unsigned(node)] == 0
        nodes[_unsigned(node_count)] = node
        node_count += is_new
        local_indices[_unsigned(node)] += node_count * is_new
        node, other_walk_node = other_walk_node, node
    return node_count


@compile_kernel
def _find_induced_edges(
    offsets: Array,
    neighbours: Array,
    hidden_edge: HiddenEdge,
    local_indices: Array,
    nodes: Array,
    node_count: int,
    degrees: Array,
    edges: Array,
) -> int:
    """Write the edges among `nodes` to `edges` as local indices, and return their count.

    The graph is bipartite, so only the users' rows are read. `local_indices` is reset to zeros.
    """
    user, user_entry, hidden_item, _ = hidden_edge
    edge_count = 0
    for local_index in range(node_count):
        node = nodes[local_index]
        low, high = offsets[_unsigned(node)], offsets[_unsigned(node + 1)]
        degrees[local_index] = high - low - ((user_entry != _NOT_FOUND) & ((node == user) | (node == hidden_item)))
        if low == high or neighbours[_unsigned(low)] < node:
            continue
        excluded_item = -1 if local_index else hidden_item
        if degrees[local_index] > _SCAN_RATIO * node_count:
            for other in range(node_count):
                edges[_unsigned(edge_count), 0], edges[_unsigned(edge_count), 1] = local_index, other
                edge_count += (
                    nodes[other] != excluded_item and _find_entry(offsets, neighbours, node, nodes[other]) != _NOT_FOUND
                )
        else:
            for entry in range(low, high):
                neighbour = neighbours[_unsigned(entry)]
                other = local_indices[_unsigned(neighbour)] - 1
                edges[_unsigned(edge_count), 0], edges[_unsigned(edge_count), 1] = local_index, other
                edge_count += (other >= 0) & (neighbour != excluded_item)
    for local_index in range(node_count):
        local_indices[_unsigned(nodes[local_index])] = 0
    return edge_count


@compile_kernel
def _append_adjacency(
    edges: Array,
    edge_count: int,
    first: int,
    node_count: int,
    row_offsets: Array,
    columns: Array,
    values: Array,
    scratch: Array,
) -> None:
    """Append the subgraph's normalised adjacency matrix to the CSR arrays. Each row starts with its self-loop."""
    for local_index in range(node_count):
        scratch[0, local_index] = 1
    for edge in range(edge_count):
        scratch[0, edges[edge, 0]] += 1
        scratch[0, edges[edge, 1]] += 1
    for local_index in range(node_count):
        entry = row_offsets[local_index]
        row_offsets[local_index + 1], scratch[1, local_index] = entry + scratch[0, local_index], entry + 1
        columns[_unsigned(entry)], values[_unsigned(entry)] = (
            first + local_index,
            np.float32(1) / np.float32(scratch[0, local_index]),
        )
    for edge in range(edge_count):
        source, target = edges[edge, 0], edges[edge, 1]
        source_entry, target_entry = _unsigned(scratch[1, source]), _unsigned(scratch[1, target])
        columns[source_entry], columns[target_entry] = first + target, first + source
        values[source_entry] = values[target_entry] = np.float32(1) / np.sqrt(
            np.float32(scratch[0, source] * scratch[0, target])
        )
        scratch[1, source] += 1
        scratch[1, target] += 1


@compile_kernel
def _label_nodes(
    row_offsets: Array, columns: Array, first: int, node_count: int, labels: Array, scratch: Array
) -> None:
    """Label the nodes by breadth-first search from each endpoint, with the other endpoint removed.

    Rows 0 and 1 of `scratch` hold the distances, and row 2 the queue.
    """
    for endpoint in range(2):
        for local_index in range(node_count):
            scratch[endpoint, local_index] = 0 if local_index < 2 else -1
        scratch[2, 0], head, tail = endpoint, 0, 1
        while head < tail:
            current = _unsigned(scratch[2, _unsigned(head)])
            increment = scratch[endpoint, current] + 2  # added to -1
            for entry in range(row_offsets[current] + 1, row_offsets[current + _unsigned(1)]):
                other = _unsigned(columns[_unsigned(entry)] - first)
                is_new = scratch[endpoint, other] < 0
                scratch[endpoint, other] += increment * is_new
                scratch[2, _unsigned(tail)] = other
                tail += is_new
            head += 1
    for local_index in range(node_count):
        labels[_unsigned(first + local_index)] = compute_double_radius_label(
            scratch[0, local_index], scratch[1, local_index]
        )


@compile_kernel
def compute_double_radius_label(user_distance: int, item_distance: int) -> int:
    """Return the double-radius label for the distances to the endpoints; -1 is unreachable, and (0, 0) an endpoint."""
    half, odd = (user_distance + item_distance) >> 1, (user_distance + item_distance) & 1
    return (1 + min(user_distance, item_distance) + half * (half + odd - 1)) * (min(user_distance, item_distance) >= 0)
