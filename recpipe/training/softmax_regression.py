"""Listwise softmax regression, which fits the weights of a few scores on validation candidates."""

import torch
from torch import Tensor

_NEWTON_STEPS, _STEP_SIZE = 8, 0.7
_MAX_HALVINGS = 10
_LOSS_TOLERANCE = 1e-3  # relative; smaller increases are rounding errors near the optimum


def compute_logits(features: Tensor, is_padding: Tensor, weights: Tensor) -> Tensor:
    return (features @ weights).masked_fill_(is_padding, -1e9)


def fit_softmax_regression(
    features: Tensor, targets: Tensor, is_padding: Tensor, prior: Tensor, penalty: Tensor | float
) -> Tensor:
    """Return the weights that minimise the lists' cross-entropy plus `penalty` × (weights - `prior`)² / 2.

    `features` is (lists, candidates, F). `targets` and `is_padding` are (lists, candidates), and a target is the
    candidate's weight in the cross-entropy. The solver is damped Newton, which halves a step that raises the loss.
    """
    features, targets, is_padding = (part[targets.any(1)] for part in (features, targets, is_padding))

    def compute_loss(weights: Tensor) -> float:
        cross_entropy = -(targets * compute_logits(features, is_padding, weights).log_softmax(1)).sum()
        return float(cross_entropy + (penalty * (weights - prior).square()).sum() / 2)

    weights, loss, target_sums = prior, compute_loss(prior), targets.sum(1, keepdim=True)
    for _ in range(_NEWTON_STEPS):
        probabilities = compute_logits(features, is_padding, weights).softmax(1)
        centred = (features - torch.einsum("nc,ncf->nf", probabilities, features)[:, None]).flatten(0, 1)
        gradient = centred.T @ targets.flatten() - penalty * (weights - prior)
        hessian = centred.T @ (centred * (probabilities * target_sums).flatten()[:, None])
        hessian.diagonal().add_(penalty)
        step = _STEP_SIZE * torch.linalg.solve(hessian, gradient)
        for _ in range(_MAX_HALVINGS):
            if (new_loss := compute_loss(weights + step)) <= loss * (1 + _LOSS_TOLERANCE):
                weights, loss = weights + step, new_loss
                break
            step = step / 2
    return weights
