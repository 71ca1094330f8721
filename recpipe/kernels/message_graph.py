"""The message-passing graph of a GNN, and its differentiable sparse aggregation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.pair_products import compute_pair_products
from recpipe.kernels.sparse import SparseMatrix, to_half

_DEGREE_TOLERANCE = 1e-5  # a degree below this fraction of its unmasked value is rounding error


@dataclass(frozen=True)
class MessageGraph:
    """Both directions of every edge, with user nodes before item nodes.

    `weights` has one row per channel: channel 0 is the edge weight and an optional channel 1 is the rating. Masking an
    edge zeroes its weights, so the sparsity pattern is never rebuilt.
    """

    pattern: SparseMatrix  # (N, N), one row per target node; the values are unused
    weights: Tensor  # (channels, entries)
    degree: Tensor  # (N, 1) row sums of channel 0
    reverse_entries: Tensor  # (entries,) index of the entry for the reverse direction
    edge_entries: Tensor  # (2, edges) entry indices of each edge's two directions
    user_count: int

    @classmethod
    def from_edges(cls, users: Tensor, items: Tensor, weights: Tensor, shape: tuple[int, int]) -> MessageGraph:
        node_count, items = sum(shape), items + shape[0]
        order = torch.arange(2 * len(users), device=users.device)
        pattern = SparseMatrix.from_coordinates(
            torch.cat([users, items]), torch.cat([items, users]), order, (node_count, node_count)
        )
        positions = torch.empty_like(order).index_copy_(0, pattern.values, order).view(2, -1)
        weights = weights.repeat(1, 2)[:, pattern.values].contiguous()
        degree = replace(pattern, values=weights[0]).sum_rows()[:, None]
        return cls(pattern, weights, degree, positions.flip(0).flatten()[pattern.values].int(), positions, shape[0])

    @cached_property
    def gain(self) -> Tensor:
        """The norm of a sum of uncorrelated messages relative to the norm of one message, at the mean degree."""
        return self.degree.mean().clamp(min=1).sqrt()

    @cached_property
    def operator(self) -> SparseMatrix:
        """The symmetrically normalised adjacency matrix D^-1/2 A D^-1/2 of channel 0."""
        scale, pattern = compute_safe_power(self.degree[:, 0], -0.5), self.pattern
        entry_scale = scale.index_select(0, pattern.rows).mul_(scale.index_select(0, pattern.columns))
        return replace(pattern, values=entry_scale.mul_(self.weights[0]))

    def mask_edges(self, edges: Tensor) -> MessageGraph:
        masked_entries = self.edge_entries.index_select(1, edges).flatten()
        masked_weights = self.weights[0].index_select(0, masked_entries)
        degree = self.degree[:, 0].index_add(
            0, self.pattern.rows.index_select(0, masked_entries), masked_weights, alpha=-1
        )
        degree = degree.where(degree > _DEGREE_TOLERANCE * self.degree[:, 0], 0.0)
        return replace(self, weights=self.weights.index_fill(1, masked_entries, 0), degree=degree[:, None])

    def scale_weights(self, keep_probability: float) -> MessageGraph:
        """Return the expected graph when each edge is retained with probability `keep_probability`."""
        return replace(self, weights=self.weights * keep_probability, degree=self.degree * keep_probability)

    def sample_neighbours(self, neighbour_count: int) -> MessageGraph:
        """Sample about `neighbour_count` neighbours per node. Inverse-probability weights keep the sums unbiased."""
        probability = (neighbour_count / self.pattern.row_counts).clamp(max=1).index_select(0, self.pattern.rows)
        return replace(self, weights=self.weights * ((torch.rand_like(probability) < probability) / probability))

    def aggregate_messages(self, weights: Tensor, messages: Tensor) -> Tensor:
        """Return each node's sum of its neighbours' (N, D) `messages`, with one weight per entry of `pattern`."""
        if torch.is_grad_enabled():
            return cast(Tensor, _AggregateMessages.apply(messages, weights, self))
        return _multiply_float32(self.pattern, weights, messages)


class _AggregateMessages(torch.autograd.Function):
    """Differentiable aggregation. The transpose has the same pattern, with the weights of the reverse entries.

    The product runs in float16 for fixed weights, and in float32 for learned weights, whose range is too wide.
    """

    @staticmethod
    def forward(context: Any, messages: Tensor, weights: Tensor, graph: MessageGraph) -> Tensor:
        context.graph, context.product = graph, _multiply_float32 if context.needs_input_grad[1] else _multiply_float16
        context.save_for_backward(messages, weights)
        return cast(Tensor, context.product(graph.pattern, weights, messages))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        messages, weights = context.saved_tensors
        pattern, weight_gradient = context.graph.pattern, None
        if context.needs_input_grad[1]:
            weight_gradient = compute_pair_products(
                torch.cat([messages, gradient]), pattern.rows + len(messages), pattern.columns
            )
        return (
            context.product(pattern, weights.index_select(0, context.graph.reverse_entries), gradient),
            weight_gradient,
            None,
        )


def _multiply_float32(pattern: SparseMatrix, weights: Tensor, dense: Tensor) -> Tensor:
    return replace(pattern, values=weights) @ dense


def _multiply_float16(pattern: SparseMatrix, weights: Tensor, dense: Tensor) -> Tensor:
    half, factor = to_half(dense)
    headroom = pattern.row_counts.max().sqrt().clamp(min=1)  # keeps the longest row's sum within float16's range
    return replace(pattern, values=weights / headroom).multiply_dense(half, scale=factor * headroom)
