"""Graph filters that need no training: a Chebyshev polynomial of the item graph, plus an ideal low-pass term.

ChebyCF: Kim et al., SIGIR 2025, arXiv:2505.00552. GF-CF: Shen et al., CIKM 2021, arXiv:2108.07567.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recpipe.core.query import Query
from recpipe.core.scorer import HistoryScorer, VisitorModel
from recpipe.kernels.normalisation import compute_safe_power, normalise_by_degree
from recpipe.kernels.sparse import HALF_NORM, SparseMatrix


def compute_chebyshev_coefficients(order: int, flatness: float) -> list[float]:
    """Return the coefficients that interpolate ChebyCF's plateau response. Order 1 is the item-item product N'N."""
    if order == 1:
        return [0.5, -0.5]
    steps = np.arange(order + 1)
    # The response is sampled at one set of nodes and fitted at another, as the published settings assume.
    sampled, fitted = np.round(-np.cos(np.pi * steps / order), 3), -np.cos(np.pi * (steps + 0.5) / (order + 1))
    response = np.round(0.5 - 0.5 * np.sign(sampled) * np.abs(sampled) ** flatness, 3)
    coefficients = 2 / (order + 1) * response @ np.polynomial.chebyshev.chebvander(fitted, order)
    coefficients[0] /= 2
    return [float(value) for value in np.trim_zeros(coefficients.round(12), "b")]


@dataclass(frozen=True)
class GraphFilterScorer(HistoryScorer, kind="graph-filter"):
    likes: SparseMatrix  # the filter's graph; the input histories come from the query
    damping: float  # of users in the polynomial, and of both sides in the basis
    item_damping: float  # of items in the polynomial
    largest: float  # largest eigenvalue of N'N, which normalises it
    coefficients: Tensor
    degree_power: float
    basis: Tensor  # (I, rank)
    ideal_power: float
    ideal_weight: float
    half_precision: bool = True  # of the polynomial's sparse products: three times faster, to three digits

    def score_all_items(self, query: Query) -> Tensor:
        histories, scales = self.scale_histories(query)
        terms = self.compute_terms(histories, len(self.coefficients))
        scores = self.sum_terms(terms, self.coefficients.tolist(), scales)
        if self.basis.shape[1]:
            scores.addmm_(*self.compute_ideal_factors(query, self.basis.shape[1]), alpha=self.ideal_weight)
        return scores.T

    def get_visitor_model(self) -> VisitorModel:
        """In single precision, so that the supports of a history sum to its scores."""
        return VisitorModel(replace(self, half_precision=False), is_exact=True, is_linear=True)

    def scale_histories(self, query: Query) -> tuple[SparseMatrix, Tensor]:
        """Return the degree-weighted histories, each scaled to the range of half precision, and the (B,) scales."""
        histories = query.history.scale_entries(by_column=self._history_weights)
        scales = histories.compute_row_norms() / HALF_NORM
        return histories.scale_entries(compute_safe_power(scales, -1)), scales

    def compute_terms(self, histories: SparseMatrix, count: int) -> Iterator[Tensor]:
        """Yield the (I, B) result of T_k(I - 2N'N) applied to `histories`, for each k below `count`."""
        previous_term, current_term = (
            None,
            histories.to_dense_transpose(torch.half if self.half_precision else torch.float32),
        )
        yield current_term
        for _ in range(count - 1):
            step = self._minus_twice_transposed.multiply_dense(self._normalised @ current_term, addend=current_term)
            previous_term, current_term = (
                current_term,
                step if previous_term is None else step.mul_(2).sub_(previous_term),
            )
            yield current_term

    def sum_terms(self, terms: Iterable[Tensor], coefficients: Sequence[float], scales: Tensor) -> Tensor:
        total = None
        for term, coefficient in zip(terms, coefficients, strict=False):
            if coefficient:
                total = term * coefficient if total is None else total.add_(term * coefficient)
        assert total is not None
        return total.float().mul_(scales).mul_(compute_safe_power(self._degree, self.degree_power)[:, None])

    def compute_ideal_factors(self, query: Query, rank: int) -> tuple[Tensor, Tensor]:
        """Return the two factors of the low-pass term: (I, rank) and (rank, B)."""
        input_projection, output_projection = self._projections
        return output_projection[:, :rank], (query.history @ input_projection)[:, :rank].T

    @cached_property
    def _degree(self) -> Tensor:
        return self.likes.sum_columns() + self.item_damping

    @cached_property
    def _history_weights(self) -> Tensor:
        return compute_safe_power(self._degree, -self.degree_power)

    @cached_property
    def _normalised(self) -> SparseMatrix:
        return normalise_by_degree(self.likes, self.damping, self.item_damping)

    @cached_property
    def _minus_twice_transposed(self) -> SparseMatrix:
        return self._normalised.T.scale_entries(torch.full_like(self._degree, -2 / self.largest))

    @cached_property
    def _projections(self) -> tuple[Tensor, Tensor]:
        degree = self.likes.sum_columns() + self.damping
        input_projection, output_projection = (
            self.basis * compute_safe_power(degree, sign * self.ideal_power)[:, None] for sign in (-1, 1)
        )
        return input_projection, output_projection
