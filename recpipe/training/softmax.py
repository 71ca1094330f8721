"""Full-batch sampled softmax loss on cosines.

For user u the loss is logsumexp over negatives j of c(u, j) / τ, minus the mean of c(u, i) / τ over u's items. The
first term does not depend on i and the second is one sparse product, so a step over all edges costs about as much as a
mini-batch. Users are in fixed groups. Each step partitions the items at random among the groups as their negatives, so
every item receives a gradient in every step, from small dense products.
"""

import math
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from recpipe.kernels import device
from recpipe.kernels.normalisation import build_symmetric_adjacency, compute_safe_power
from recpipe.kernels.sparse import SparseMatrix

_CHUNK_SCORES = 2**19  # logits per chunk, sized for the CPU cache
_ACCELERATOR_SCORES = 2**28
_MASKED_LOGIT = -1e4
_LOG2_E = math.log2(math.e)  # logits are in base 2, because exp2 is twice as fast as exp


class SoftmaxLoss:
    def __init__(self, positive_matrix: SparseMatrix, negative_count: int, user_balance: float) -> None:
        self.positive_matrix = positive_matrix
        self.user_count, self.item_count = positive_matrix.shape
        weighted_edges = positive_matrix.scale_entries(compute_safe_power(positive_matrix.sum_rows(), -user_balance))
        self.total_weight = float(weighted_edges.values.sum())
        # Rows are scaled to sum to 1, which keeps the half-precision products in range at any degree.
        adjacency = build_symmetric_adjacency(weighted_edges)
        self.degrees = adjacency.sum_rows()[:, None]
        self.mean_operator = adjacency.scale_entries(compute_safe_power(self.degrees[:, 0], -1))
        self.items = adjacency.row_counts[self.user_count :].nonzero().squeeze(1)
        self.group_count = max(1, min(len(self.items) // negative_count, self.user_count))
        group_size = math.ceil(self.user_count / self.group_count)
        user_weights = pad(
            weighted_edges.sum_rows() / self.total_weight, (0, self.group_count * group_size - self.user_count)
        )
        self.user_weights = _view_in_groups(user_weights, self.group_count, group_size).contiguous()
        self.edge_groups = (positive_matrix.rows % self.group_count).int()
        self.edge_user_slots = (
            positive_matrix.rows % self.group_count * group_size + positive_matrix.rows // self.group_count
        )

    def __call__(self, embeddings: Tensor, temperature: float, scales: Tensor | None = None) -> Tensor:
        """Return the loss. `scales`, if set, multiplies each user's cosines."""
        loss_and_gradient = self._compute_loss_and_gradient(embeddings.detach(), temperature, scales)
        return cast(Tensor, _PrecomputedGradient.apply(embeddings, *loss_and_gradient))

    def _compute_loss_and_gradient(
        self, embeddings: Tensor, temperature: float, scales: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return (loss, gradient, norms). The gradient for `embeddings` is `gradient / norms`."""
        norms = embeddings.norm(dim=1, keepdim=True).clamp_min_(1e-12)
        if scales is not None:
            norms[: self.user_count, 0] /= scales
        unit_vectors = embeddings / norms
        gradient = self.mean_operator.multiply_dense(
            unit_vectors.half(), scale=self.degrees / (-self.total_weight * temperature)
        )
        loss = unit_vectors[: self.user_count].flatten().dot(gradient[: self.user_count].flatten())
        loss = loss + self._add_negative_gradient(unit_vectors, gradient, temperature)
        radial_component = (gradient * unit_vectors).sum(1, keepdim=True)
        if scales is not None:
            radial_component[: self.user_count, 0] /= scales.square()
        return loss, gradient.addcmul_(unit_vectors, radial_component, value=-1), norms

    def _add_negative_gradient(self, unit_vectors: Tensor, gradient: Tensor, temperature: float) -> Tensor:
        """Add the logsumexp term's gradient to `gradient`, and return its value."""
        items, item_group, item_column = _partition_items(self.items, self.group_count, self.item_count)
        group_size, negative_count = self.user_weights.shape[1], items.shape[1]
        nodes = items.clamp(min=0) + self.user_count
        users, user_gradient = (
            _view_in_groups(rows, self.group_count, group_size) for rows in (unit_vectors, gradient)
        )

        # A user's positives are not negatives: find their indices in the flattened (group, user, item) logits.
        columns, user_slots = self.positive_matrix.columns, self.edge_user_slots
        is_sampled = item_group.index_select(0, columns) == self.edge_groups
        # Few edges match, but `nonzero` would synchronise an accelerator.
        if not device.is_on_accelerator(unit_vectors):
            sampled_edges = is_sampled.nonzero().squeeze(1)
            columns, user_slots, is_sampled = (
                columns[sampled_edges],
                user_slots[sampled_edges],
                is_sampled[sampled_edges],
            )
        positive_indices = (user_slots * negative_count + item_column[columns]).where(is_sampled, -1)

        loss = unit_vectors.new_zeros(())
        chunk_scores = _ACCELERATOR_SCORES if device.is_on_accelerator(unit_vectors) else _CHUNK_SCORES
        groups_per_chunk = min(math.ceil(chunk_scores / (group_size * negative_count)), self.group_count)
        # The last element absorbs the mask indices of other chunks.
        buffer = unit_vectors.new_empty(groups_per_chunk * group_size * negative_count + 1)
        for start in range(0, self.group_count, groups_per_chunk):
            chunk = slice(start, start + groups_per_chunk)
            user_vectors = users[chunk] * (_LOG2_E / temperature)
            item_vectors = unit_vectors.index_select(0, nodes[chunk].flatten()).view(
                len(user_vectors), negative_count, -1
            )
            first, size = start * group_size * negative_count, len(user_vectors) * group_size * negative_count
            logits = torch.bmm(
                user_vectors, item_vectors.mT, out=buffer[:size].view(len(user_vectors), group_size, negative_count)
            )
            buffer.index_fill_(
                0,
                (positive_indices - first).where(
                    (positive_indices >= first) & (positive_indices < first + size), len(buffer) - 1
                ),
                _MASKED_LOGIT,
            )
            logits[:, :, -1].masked_fill_(items[chunk, -1:] < 0, _MASKED_LOGIT)
            max_logit = logits.amax(2)
            exponentials = logits.sub_(max_logit[:, :, None]).exp2_()
            partition = exponentials.sum(2)
            # Skip users whose negatives are all masked.
            weight = self.user_weights[chunk].where(max_logit > _MASKED_LOGIT, 0.0)
            loss += (weight * (max_logit + partition.log2())).sum()
            weight = (weight / partition)[:, :, None]
            user_gradient[chunk].addcmul_(exponentials @ item_vectors, weight, value=1 / temperature)
            gradient.index_add_(
                0, nodes[chunk].flatten(), (exponentials.mT @ user_vectors.mul_(weight / _LOG2_E)).flatten(0, 1)
            )
        return loss / _LOG2_E


def _view_in_groups(rows: Tensor, group_count: int, group_size: int) -> Tensor:
    """Return a (`group_count`, `group_size`, ...) view in which row n is in group n % `group_count`.

    The view may include rows after the last user.
    """
    return torch.unflatten(rows[: group_count * group_size], 0, (group_size, group_count)).transpose(0, 1)


def _partition_items(items: Tensor, group_count: int, item_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Shuffle `items` into a (`group_count`, width) table, padded with -1. Also return each item's row and column."""
    shuffled = items[torch.randperm(len(items), device=items.device)]
    order = items.new_zeros(item_count).index_copy_(0, shuffled, torch.arange(len(items), device=items.device))
    width = math.ceil(len(items) / group_count)
    table = _view_in_groups(pad(shuffled, (0, group_count * width - len(items)), value=-1), group_count, width)
    return table.contiguous(), (order % group_count).int(), order // group_count


class _PrecomputedGradient(torch.autograd.Function):
    """Attach a loss with an analytically computed gradient to the encoder's autograd graph."""

    @staticmethod
    def forward(context: Any, embeddings: Tensor, loss: Tensor, gradient: Tensor, divisor: Tensor) -> Tensor:
        context.gradient, context.divisor = gradient, divisor
        return loss.clone()

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return context.gradient.mul_(output_gradient / context.divisor), None, None, None
