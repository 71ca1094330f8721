"""Selects a graph filter's hyperparameters by successive halving on growing samples of validation users."""

from collections.abc import Callable
from itertools import groupby, product
from typing import NamedTuple

import torch
from torch import Tensor

from recpipe.base.progress import track_steps
from recpipe.core.dataset import Dataset
from recpipe.core.scorer import FunctionScorer
from recpipe.evaluation.validation import Validation
from recpipe.kernels.normalisation import normalise_by_degree
from recpipe.kernels.spectrum import estimate_largest_eigenvalue
from recpipe.models.spectral.graph_filter import GraphFilterScorer, compute_chebyshev_coefficients
from recpipe.models.spectral.settings import SpectralSettings
from recpipe.training.context import FitContext, FitResult, TrainingStep

_BLOCK_SIZE = 64
_MIN_SURVIVOR_COUNT = 6


class _Grid(NamedTuple):
    order: tuple[int, ...]
    flatness: tuple[float, ...]
    degree_power: tuple[float, ...]
    ideal_weight: tuple[float, ...]
    rounds: tuple[int, ...]  # cumulative user count per round; a quarter of the candidates advance


_GRIDS = {
    "quick": _Grid((1,), (4.0,), (0.0, 0.15, 0.3, 0.45), (0.0, 0.3, 2.0), (512, 1536)),
    "normal": _Grid((1, 8), (1.5, 3.0, 8.0), (0.0, 0.2, 0.4), (0.0, 0.2, 0.5, 2.0), (768, 2048, 5000)),
    "thorough": _Grid(
        (1, 8, 16),
        (1.5, 3.0, 6.0, 12.0, 24.0),
        (-0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4, 0.5),
        (0.0, 0.1, 0.2, 0.5, 2.0),
        (1024, 2560, 5000),
    ),
}


class FilterParameters(NamedTuple):
    degree_power: float
    ideal_power: float
    order: int
    flatness: float
    rank: int
    ideal_weight: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:g}" for name, value in self._asdict().items())


def fit_model(settings: SpectralSettings, dataset: Dataset, context: FitContext) -> FitResult:
    positives = dataset.graph.positive_matrix
    basis = context.spectrum.items if context.spectrum else positives.values.new_zeros(positives.width, 0)
    max_eigenvalue = estimate_largest_eigenvalue(
        normalise_by_degree(positives, settings.damping, settings.item_damping)
    )

    def build_filter(candidate: FilterParameters) -> GraphFilterScorer:
        coefficients = positives.values.new_tensor(compute_chebyshev_coefficients(candidate.order, candidate.flatness))
        polynomial = settings.damping, settings.item_damping, max_eigenvalue, coefficients, candidate.degree_power
        return GraphFilterScorer(
            positives,
            *polynomial,
            basis[:, : candidate.rank].contiguous(),
            candidate.ideal_power,
            candidate.ideal_weight,
        )

    history: list[TrainingStep] = []
    if context.validation:
        rounds = _GRIDS[settings.effort].rounds
        selected, history = _run_successive_halving(
            _list_candidates(settings, basis.shape[1]), build_filter, rounds, context.validation
        )
    else:
        selected = FilterParameters(*(context.selected_hyperparameters[name] for name in FilterParameters._fields))
    return FitResult(build_filter(selected), selected._asdict(), history)


def _list_candidates(settings: SpectralSettings, max_rank: int) -> list[FilterParameters]:
    orders, flatnesses, powers, weights = (
        getattr(_GRIDS[settings.effort], name) if getattr(settings, name) == "auto" else (getattr(settings, name),)
        for name in ("order", "flatness", "degree_power", "ideal_weight")
    )
    pairs = [(value, value) for value in powers]
    if settings.variant == "gf-cf":
        orders, pairs = (1,), [(0.0, 0.5)]
    ranks = {max_rank} if settings.rank != "auto" else {max_rank, min(max_rank, max(max_rank // 4, 16))}
    return sorted(
        {
            FilterParameters(
                degree_power,
                ideal_power,
                order,
                flatness if order > 1 else 1.0,
                rank if weight else 0,
                weight if rank else 0.0,
            )
            for (degree_power, ideal_power), order, flatness, rank, weight in product(
                pairs, orders, flatnesses, ranks, weights
            )
        }
    )


def _run_successive_halving(
    candidates: list[FilterParameters],
    build_filter: Callable[[FilterParameters], GraphFilterScorer],
    rounds: tuple[int, ...],
    validation: Validation,
) -> tuple[FilterParameters, list[TrainingStep]]:
    users = validation.users[torch.randperm(len(validation.users), device=validation.users.device)]
    ndcg_sums, history, user_count = dict.fromkeys(candidates, 0.0), [], 0
    for round_number, end in enumerate(rounds, 1):
        if len(candidates) == 1 or user_count == len(users):
            break
        user_blocks, user_count = users[user_count:end].split(_BLOCK_SIZE), min(end, len(users))
        # Candidates with one degree power share their sparse and dense products.
        groups = [list(group) for _, group in groupby(sorted(candidates), key=lambda candidate: candidate.degree_power)]
        for group in track_steps(groups, f"spectral (round {round_number})"):
            shared_filter = build_filter(max(group, key=lambda candidate: candidate.rank))
            for block in user_blocks:
                _accumulate_ndcg(ndcg_sums, group, shared_filter, block, validation)
        history += [
            TrainingStep(str(candidate), round_number, None, ndcg_sums[candidate] / user_count)
            for candidate in candidates
        ]
        candidates = sorted(candidates, key=lambda candidate: -ndcg_sums[candidate])[
            : max(len(candidates) // 4, _MIN_SURVIVOR_COUNT)
        ]
    return candidates[0], history


def _accumulate_ndcg(
    ndcg_sums: dict[FilterParameters, float],
    group: list[FilterParameters],
    shared_filter: GraphFilterScorer,
    users: Tensor,
    validation: Validation,
) -> None:
    coefficients = {
        shape: compute_chebyshev_coefficients(*shape)
        for shape in {(candidate.order, candidate.flatness) for candidate in group}
    }
    query = validation.dataset.build_query(users)
    histories, scales = shared_filter.scale_histories(query)
    terms = list(shared_filter.compute_terms(histories, max(map(len, coefficients.values()))))
    polynomial_scores = {
        shape: shared_filter.sum_terms(terms, values, scales) for shape, values in coefficients.items()
    }
    ideal_scores = {
        rank: torch.mm(*shared_filter.compute_ideal_factors(query, rank))
        for rank in {candidate.rank for candidate in group} - {0}
    }
    for candidate in group:
        scores = polynomial_scores[candidate.order, candidate.flatness].add(
            ideal_scores.get(candidate.rank, 0), alpha=candidate.ideal_weight
        )
        ndcg_sums[candidate] += validation.compute_ndcg(_wrap_scores(scores.T), users) * len(users)


def _wrap_scores(scores: Tensor) -> FunctionScorer:
    return FunctionScorer(lambda _: scores)
