"""Differentiable products with a symmetric sparse operator."""

from typing import Any, cast

import torch
from torch import Tensor

from recpipe.kernels.sparse import SparseMatrix, to_half


def propagate_embeddings(operator: SparseMatrix, embeddings: Tensor, hops: int = 1, average: bool = False) -> Tensor:
    """Apply `operator` `hops` times; with `average`, return the mean over hops 0 to `hops`.

    Training steps run in half precision. Without gradients, as for the exported vectors, the product is in float32.
    """
    if torch.is_grad_enabled() and embeddings.requires_grad:
        return cast(Tensor, _Propagate.apply(embeddings, operator, hops, average))
    return _apply_polynomial(embeddings, embeddings.new_ones(()), operator, hops, average)


def _apply_polynomial(embeddings: Tensor, factor: Tensor, operator: SparseMatrix, hops: int, average: bool) -> Tensor:
    """Return the propagated `embeddings`, multiplied by `factor`, in float32."""
    result, addend = embeddings, embeddings if average else None
    for _ in range(hops - 1):
        result = operator.multiply_dense(result, addend)
    return (
        operator.multiply_dense(result, addend, factor / (hops + 1 if average else 1))
        if hops
        else embeddings.float() * factor
    )


class _Propagate(torch.autograd.Function):
    """The operator is symmetric, so the backward pass repeats the forward pass and no tensor is saved."""

    @staticmethod
    def forward(context: Any, embeddings: Tensor, operator: SparseMatrix, hops: int, average: bool) -> Tensor:
        context.arguments = operator, hops, average
        return _apply_polynomial(*to_half(embeddings), operator, hops, average)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _apply_polynomial(*to_half(gradient), *context.arguments), None, None, None
