"""Differentiable inner products of selected pairs of rows, without materialising a (pairs, D) array."""

from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor

from recpipe.kernels import device

_BLOCK_FLOATS, _ACCELERATOR_FLOATS = 2**19, 2**27


def compute_pair_products(vectors: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Return the inner products of rows `left[n]` and `right[..., n]` of `vectors`, in the shape of `right`."""
    return cast(Tensor, _PairProducts.apply(vectors, left, torch.atleast_2d(right))).view(right.shape)


class _PairProducts(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(vectors, left, right)
        products = vectors.new_empty(right.shape)
        for block, left_vectors, right_vectors in _iterate_blocks(vectors, left, right):
            products[:, block] = right_vectors.mul_(left_vectors).sum(2)
        return products

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, None, None]:
        vectors, left, right = context.saved_tensors
        gradient = torch.zeros_like(vectors)
        for block, left_vectors, right_vectors in _iterate_blocks(vectors, left, right):
            weights = output_gradient[:, block, None]
            gradient.index_add_(0, left[block], right_vectors.mul_(weights).sum(0))
            gradient.index_add_(0, right[:, block].flatten(), (left_vectors * weights).flatten(0, 1))
        return gradient, None, None


def _iterate_blocks(vectors: Tensor, left: Tensor, right: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    block_size = (_ACCELERATOR_FLOATS if device.is_on_accelerator(vectors) else _BLOCK_FLOATS) // vectors.shape[1]
    for start in range(0, len(left), block_size):
        block = slice(start, start + block_size)
        right_vectors = vectors.index_select(0, right[:, block].flatten()).unflatten(0, (len(right), -1))
        yield block, vectors.index_select(0, left[block]), right_vectors
