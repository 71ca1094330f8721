"""Searches for the highest tail recall within a limit on the loss of overall validation accuracy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from recpipe.augment.tail import improves_tail
from recpipe.evaluation.validation import RankingMetrics

CUTOFF = 20
VALIDATION_USER_COUNT = 20_000  # with fewer, a loss of 1% is within the sampling error
STRENGTHS = (1.0, 0.5, 0.25)
_STRIDES, _MAX_TILT = (4, 2, 1), 60  # tilts, in hundredths


class TailParameters(NamedTuple):
    strength: float  # interpolation weight of the second stage's vectors
    tilt: float  # added to the first stage's popularity power


def compute_retained_accuracy(after: RankingMetrics, before: RankingMetrics) -> float:
    """Return the smaller of the ratios of recall and of NDCG."""
    return min(new / old if old else 1.0 for new, old in ((after.recall, before.recall), (after.ndcg, before.ndcg)))


def search_tail_parameters(
    compute_metrics: Callable[[TailParameters], RankingMetrics],
    before: RankingMetrics,
    max_accuracy_loss: float,
    strengths: Sequence[float] = STRENGTHS,
) -> tuple[TailParameters | None, dict[TailParameters, RankingMetrics]]:
    """Return the best parameters, or None, and the metrics of all evaluated parameters.

    The best have the highest tail recall among those that improve the tail within `max_accuracy_loss`.
    """
    metrics_by_parameters: dict[TailParameters, RankingMetrics] = {}

    def compute_slack(strength: float, hundredths: int) -> float:
        if (parameters := TailParameters(strength, hundredths / 100)) not in metrics_by_parameters:
            metrics_by_parameters[parameters] = compute_metrics(parameters)
        return compute_retained_accuracy(metrics_by_parameters[parameters], before) - (1 - max_accuracy_loss)

    for strength in strengths:
        _probe_lowest_feasible_tilt(partial(compute_slack, strength))
        improvements = [
            parameters
            for parameters, metrics in metrics_by_parameters.items()
            if compute_retained_accuracy(metrics, before) >= 1 - max_accuracy_loss and improves_tail(metrics, before)
        ]
        if improvements:
            return max(
                improvements, key=lambda parameters: (metrics_by_parameters[parameters].tail_recall, -parameters.tilt)
            ), metrics_by_parameters
    return None, metrics_by_parameters


def _probe_lowest_feasible_tilt(compute_slack: Callable[[int], float]) -> None:
    """Hill-climb to a tilt with non-negative slack, then search downwards for the lowest such tilt."""
    tilt = 0
    for stride in (_STRIDES[0], -_STRIDES[0]):
        while (
            compute_slack(tilt) < 0
            and abs(tilt + stride) <= _MAX_TILT
            and compute_slack(tilt + stride) > compute_slack(tilt)
        ):
            tilt += stride
    if compute_slack(tilt) >= 0:
        for stride in _STRIDES:
            while tilt - stride >= -_MAX_TILT and compute_slack(tilt - stride) >= 0:
                tilt -= stride
