"""Labelled candidate lists of one window. A label that no generator proposed is not added to its list."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from recpipe.core.query import Histories, Query
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.threads import map_batches
from recpipe.models.rerank.features import BLOCK_ROWS, FeatureModel
from recpipe.models.rerank.windows import Window
from recpipe.models.sequence.matrices import compute_row_positions

_LIST_LENGTH = 64
_PADDING_LOGIT = -1e4


class TrainingLists(NamedTuple):
    features: Tensor  # (lists, length, F)
    logit_offsets: Tensor  # (lists, length)
    is_label: Tensor  # (lists, length)


def sample_training_lists(model: FeatureModel, window: Window) -> list[TrainingLists]:
    """Return blocks of lists. Each has its labels among the candidates, and a random sample of the other candidates."""
    blocks: list[TrainingLists] = []
    for histories, label_events in window.examples:
        labels = SparseMatrix(label_events.offsets, label_events.items, label_events.amounts, model.item_count)
        labels = labels.filter_entries(label_events.is_target)
        history_matrix = SparseMatrix(histories.offsets, histories.items, histories.amounts, model.item_count)
        history_matrix = history_matrix.filter_entries(histories.is_positive)
        users = ((labels.row_counts > 0) & (history_matrix.row_counts > 0)).nonzero().squeeze(1)
        users = users[torch.randperm(len(users))[: window.list_count].to(users.device)]
        query = Query(users, users, Histories(history_matrix, histories), window.end_time)
        # A seed per block makes the sample independent of the number of threads.
        batches = [(start, int(torch.randint(2**31, ()))) for start in range(0, len(users), BLOCK_ROWS)]
        blocks += map_batches(partial(_sample_block, model, query, labels), batches)
    return [block for block in blocks if len(block.features)]


def _sample_block(model: FeatureModel, query: Query, labels: SparseMatrix, batch: tuple[int, int]) -> TrainingLists:
    start, seed = batch
    query = query[start : start + BLOCK_ROWS]
    matrix, features, logit_offsets, *_ = model.generate_candidates(query)
    is_label = labels.select_rows(query.rows).contains_pairs(matrix.rows, matrix.columns)
    # A priority is in [1, 2) for a label, in [0, 1) for another candidate, and -1 for padding.
    priorities = features.new_full((len(query), max(int(matrix.row_counts.max()), _LIST_LENGTH)), -1)
    noise = torch.rand(len(is_label), generator=torch.Generator().manual_seed(seed)).to(features.device)
    priorities[matrix.rows, compute_row_positions(matrix)] = noise + is_label
    has_label = (priorities >= 1).any(1)
    priorities, positions = priorities[has_label].topk(_LIST_LENGTH)
    is_candidate, is_label = priorities >= 0, priorities >= 1
    entries = (matrix.offsets[:-1][has_label, None] + positions) * is_candidate
    # A sampled negative represents those that were left out, so the softmax approximates that of the whole list.
    label_counts = is_label.sum(1, keepdim=True)
    negative_counts, sampled_counts = (
        (counts - label_counts).clamp(min=1)
        for counts in (matrix.row_counts[has_label, None], is_candidate.sum(1, keepdim=True))
    )
    logit_offsets = logit_offsets[entries] + (negative_counts / sampled_counts).log() * ~is_label
    return TrainingLists(features[entries], logit_offsets.where(is_candidate, _PADDING_LOGIT), is_label)
