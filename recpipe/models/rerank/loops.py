"""Compiled loops of `candidates.py`. Each processes a block of rows, with scratch arrays of the catalogue's size."""

import numpy as np

from recpipe.kernels.jit import Array, compile_kernel, compute_dot_product
from recpipe.kernels.neighbour_loops import Csr, replace_heap_root


@compile_kernel
def _accumulate_scores(profiles: Csr, row: int, matrix: Csr, scores: Array, touched: Array) -> int:
    """Add `profiles[row] @ matrix` to `scores`. Write the indices of its entries to `touched`; return their count."""
    profile_offsets, sources, weights = profiles
    offsets, columns, values = matrix
    ends, touched_count, term_count = offsets[1:], 0, np.uint64(0)
    for entry in range(profile_offsets[row], profile_offsets[row + 1]):
        term_count += ends[sources[entry]] - offsets[sources[entry]]
    if term_count > len(scores):  # listing every item is then faster than tracking the entries
        for entry in range(profile_offsets[row], profile_offsets[row + 1]):
            weight, source = weights[entry], sources[entry]
            for index in range(offsets[source], ends[source]):
                scores[columns[index]] += weight * values[index]
        for item in range(len(scores)):
            touched[item] = item
        return len(scores)
    for entry in range(profile_offsets[row], profile_offsets[row + 1]):
        weight, source = weights[entry], sources[entry]
        for index in range(offsets[source], ends[source]):
            item = columns[index]
            score = scores[item]
            touched[touched_count] = item
            touched_count += score == 0  # a sum that cancels to 0 lists its item twice, which is harmless
            scores[item] = score + weight * values[index]
    return touched_count


@compile_kernel
def fill_candidates(
    profiles: Csr,
    matrix: Csr,
    quotas: Array,
    exclusions: Csr,
    scratch: tuple[Array, Array, Array, Array, Array, Array],
    offsets: Array,
    candidates: Array,
    candidate_scores: Array,
    best_scores: Array,
) -> None:
    """Write each row's candidates in CSR layout, with every generator's score of each, and of its best candidate.

    Generator g scores row r by row (g × rows + r) of `profiles @ matrix`, and proposes its `quotas[g]` best items
    that have a positive score and are not in `exclusions`. `scratch` must be zeros.
    """
    scores, touched, touched_counts, states, heap_scores, heap_items = scratch
    excluded_offsets, excluded_items, _ = exclusions
    free, excluded, proposed = 0, 1, 2
    row_count, end = len(offsets) - 1, 0
    for row in range(row_count):
        for index in range(excluded_offsets[row], excluded_offsets[row + 1]):
            states[excluded_items[index]] = excluded
        for generator, quota in enumerate(quotas):
            item_scores, items = scores[generator], touched[generator]
            touched_counts[generator] = _accumulate_scores(
                profiles, generator * row_count + row, matrix, item_scores, items
            )
            heap_scores[:] = 0
            for item in items[: touched_counts[generator]]:
                if item_scores[item] > heap_scores[0] and states[item] != excluded:
                    replace_heap_root(heap_scores, heap_items, quota, item_scores[item], np.int64(item))  # type: ignore[arg-type]
            for index in range(quota):
                best_scores[row, generator] = max(best_scores[row, generator], heap_scores[index])
                if heap_scores[index] > 0 and states[heap_items[index]] == free:
                    states[heap_items[index]], candidates[end] = proposed, heap_items[index]
                    end += 1
        offsets[row + 1] = end
        for generator in range(len(quotas)):
            item_scores = scores[generator]
            for index in range(offsets[row], end):
                candidate_scores[index, generator] = item_scores[candidates[index]]
            for item in touched[generator, : touched_counts[generator]]:
                item_scores[item] = 0
        for index in range(offsets[row], end):
            states[candidates[index]] = free
        for index in range(excluded_offsets[row], excluded_offsets[row + 1]):
            states[excluded_items[index]] = free


@compile_kernel
def fill_affinities(
    profile: Csr, vectors: Csr, groups: Array, candidates: Csr, token_weights: Array, affinities: Array
) -> None:
    """Add to `affinities[candidate, group]` the inner product of the candidate's vector and `profile @ vectors`.

    The product is split by `groups`, which has one value per token. `token_weights` must be zeros.
    """
    profile_offsets, sources, weights = profile
    offsets, tokens, values = vectors
    candidate_offsets, items, _ = candidates
    ends = offsets[1:]
    for row in range(len(profile_offsets) - 1):
        for entry in range(profile_offsets[row], profile_offsets[row + 1]):
            for index in range(offsets[sources[entry]], ends[sources[entry]]):
                token_weights[tokens[index]] += weights[entry] * values[index]
        for entry in range(candidate_offsets[row], candidate_offsets[row + 1]):
            for index in range(offsets[items[entry]], ends[items[entry]]):
                affinities[entry, groups[tokens[index]]] += token_weights[tokens[index]] * values[index]
        for entry in range(profile_offsets[row], profile_offsets[row + 1]):
            for index in range(offsets[sources[entry]], ends[sources[entry]]):
                token_weights[tokens[index]] = 0


@compile_kernel
def fill_inner_products(row_vectors: Array, item_vectors: Array, candidates: Csr, products: Array) -> None:
    offsets, items, _ = candidates
    for row in range(len(row_vectors)):
        for entry in range(offsets[row], offsets[row + 1]):
            for index in range(row_vectors.shape[1]):
                products[entry, index] = compute_dot_product(row_vectors[row, index], item_vectors[items[entry]])


@compile_kernel
def fill_entry_indices(matrix: Csr, candidates: Csr, entry_by_item: Array, entry_indices: Array) -> None:
    """Write, for each entry of `candidates`, 1 + the index of the same entry of `matrix`, or 0 if it has none."""
    offsets, columns, _ = matrix
    candidate_offsets, items, _ = candidates
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            entry_by_item[columns[entry]] = np.int64(entry) + 1
        for entry in range(candidate_offsets[row], candidate_offsets[row + 1]):
            entry_indices[entry] = entry_by_item[items[entry]]
        for entry in range(offsets[row], offsets[row + 1]):
            entry_by_item[columns[entry]] = 0
