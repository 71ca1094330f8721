"""EASE: an item-item matrix with a zero diagonal that reconstructs each user's history, in closed form.

Steck, WWW 2019, arXiv:1905.03375.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor

from recpipe.base.progress import track_progress
from recpipe.core.dataset import Dataset
from recpipe.core.query import Query
from recpipe.core.scorer import HistoryScorer
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.ease.settings import EASESettings
from recpipe.training.context import FitContext, FitResult, TrainingStep, hill_climb

_STRIDES = {"quick": (2,), "normal": (2, 1), "thorough": (2, 1, 0.5)}  # of log2(λ), from coarse to fine
_MIN_EXPONENT, _MAX_EXPONENT = 2, 14
_BLOCK_SIZE = 256


@dataclass(frozen=True)
class ItemWeightScorer(HistoryScorer, kind="item-weights"):
    is_linear: ClassVar[bool] = True

    weights: Tensor  # (I, I)

    def score_all_items(self, query: Query) -> Tensor:
        return query.history @ self.weights


def fit_model(settings: EASESettings, dataset: Dataset, context: FitContext) -> FitResult:
    positives = dataset.graph.positive_matrix
    solver = _RidgeSolver(positives)
    regularisation = context.selected_hyperparameters.get("regularisation", settings.regularisation)
    if regularisation != "auto":
        return FitResult(solver.solve_weights(regularisation), {"regularisation": regularisation})

    assert context.validation
    validation = context.validation
    history: list[TrainingStep] = []
    best: tuple[float, ItemWeightScorer] | None = None  # retained, because solving again would cost as much as a trial

    @cache
    def compute_ndcg(exponent: float) -> float:
        nonlocal best
        scorer = solver.solve_weights(2.0**exponent)
        ndcg = validation.compute_ndcg(scorer)
        history.append(TrainingStep(f"regularisation {2**exponent:.4g}", 0, None, ndcg))
        if best is None or ndcg > best[0]:
            best = ndcg, scorer
        return ndcg

    exponent = math.log2(len(positives.values) ** 0.5 / 4)
    for stride in _STRIDES[settings.effort]:
        exponent = hill_climb(
            torch.arange(_MIN_EXPONENT, _MAX_EXPONENT + stride, stride).float().tolist(), exponent, compute_ndcg
        )
    assert best
    return FitResult(best[1], {"regularisation": 2.0**exponent}, history)


class _RidgeSolver:
    """Holds the Gram matrix R'R, which every λ shares."""

    def __init__(self, positives: SparseMatrix) -> None:
        self.gram = positives.values.new_empty(positives.width, positives.width)
        for block in torch.arange(positives.width, device=positives.values.device).split(_BLOCK_SIZE):
            self.gram[block] = (positives.T @ positives.T.select_rows(block).to_dense_transpose()).T

    def solve_weights(self, regularisation: float) -> ItemWeightScorer:
        with track_progress(f"ease (λ = {regularisation:.4g})"):
            buffer = self.gram.clone().mT  # symmetric; in column order, LAPACK works in place
            buffer.diagonal().add_(regularisation)
            torch.linalg.cholesky(buffer, out=buffer)
            inverse = torch.cholesky_inverse(buffer, out=buffer).mT
            weights = inverse.div_(-inverse.diagonal()).fill_diagonal_(0)
        return ItemWeightScorer(weights)
