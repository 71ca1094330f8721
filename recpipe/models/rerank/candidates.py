"""Tensor interfaces of the compiled loops that propose candidates and look up their features. They run on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recpipe.kernels.neighbour_loops import Csr
from recpipe.kernels.neighbours import get_csr_arrays
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.rerank.loops import fill_affinities, fill_candidates, fill_entry_indices, fill_inner_products


class Proposals(NamedTuple):
    candidates: SparseMatrix  # (rows, items), with values of 1
    scores: Tensor  # (entries of `candidates`, generators)
    best_scores: Tensor  # (rows, generators), or 0 where a generator proposes nothing


def propose_candidates(
    profiles: SparseMatrix, matrix: "Csr", quotas: Sequence[int], exclusions: SparseMatrix
) -> Proposals:
    """Return the union of each generator's top items. See `fill_candidates` for the layout of `profiles`."""
    (row_count, item_count), generator_count = exclusions.shape, len(quotas)
    capacity = row_count * min(sum(quotas), item_count)
    offsets, items = np.zeros(row_count + 1, np.int64), np.empty(capacity, np.int64)
    scores, best_scores = (np.zeros((size, generator_count), np.float32) for size in (capacity, row_count))
    scratch = (
        np.zeros((generator_count, item_count), np.float32),
        np.empty((generator_count, item_count + 1), np.uint32),
        np.zeros(generator_count, np.int64),
        np.zeros(item_count, np.int8),
        np.zeros(max(quotas), np.float32),
        np.zeros(max(quotas), np.int64),
    )
    inputs = get_csr_arrays(profiles), matrix, np.array(quotas), get_csr_arrays(exclusions)
    fill_candidates(*inputs, scratch, offsets, items, scores, best_scores)
    device, count = profiles.values.device, offsets[-1]
    row_offsets, columns, *score_tensors = (
        torch.from_numpy(array).to(device) for array in (offsets, items[:count], scores[:count], best_scores)
    )
    return Proposals(SparseMatrix(row_offsets, columns, torch.ones(count, device=device), item_count), *score_tensors)


def compute_affinities(
    profile: SparseMatrix, vectors: SparseMatrix, token_groups: Tensor, candidates: SparseMatrix
) -> Tensor:
    """Return (entries of `candidates`, groups): `profile @ vectors @ vectors.T`, over each group of tokens."""
    groups = token_groups.cpu().numpy()
    affinities = np.zeros((len(candidates.columns), groups.max(initial=-1) + 1), np.float32)
    inputs = get_csr_arrays(profile), get_csr_arrays(vectors), groups, get_csr_arrays(candidates)
    fill_affinities(*inputs, np.zeros(len(groups), np.float32), affinities)
    return torch.from_numpy(affinities).to(token_groups.device)


def compute_inner_products(row_vectors: Tensor, item_vectors: Tensor, candidates: SparseMatrix) -> Tensor:
    """Return (entries of `candidates`, N) products of the (rows, N, D) and the (items, D) vectors."""
    products = np.empty((len(candidates.columns), row_vectors.shape[1]), np.float32)
    fill_inner_products(row_vectors.cpu().numpy(), item_vectors.cpu().numpy(), get_csr_arrays(candidates), products)
    return torch.from_numpy(products).to(item_vectors.device)


def gather_pair_values(pairs: SparseMatrix, values: Tensor, candidates: SparseMatrix) -> Tensor:
    """Return the rows of `values`, one per entry of `pairs`, at the entries of `candidates`; zeros for other pairs."""
    indices = np.empty(len(candidates.columns), np.int64)
    fill_entry_indices(get_csr_arrays(pairs), get_csr_arrays(candidates), np.zeros(pairs.width, np.int64), indices)
    return pad(values, (0, 0, 1, 0)).index_select(0, torch.from_numpy(indices).to(values.device))
