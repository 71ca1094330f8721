"""A model's gain over its baseline. Both are measured on the same users, so the interval is paired."""

from typing import NamedTuple

from torch import Tensor

from recpipe.core.graph import Ratings
from recpipe.evaluation.intervals import bootstrap_ratios
from recpipe.evaluation.lists import compute_accuracy, find_hits
from recpipe.kernels.sparse import SparseMatrix


class BaselineGain(NamedTuple):
    metric: str
    baseline: float  # the baseline's value of `metric`
    gain: float  # above 0 if the model is better
    low: float  # of the gain's 95% interval
    high: float
    baseline_name: str | None = None  # None in releases that were compared with all-time popularity


def compute_ranking_gain(
    model_items: Tensor, baseline_items: Tensor, users: Tensor, truth: SparseMatrix, k: int, baseline_name: str
) -> BaselineGain:
    """Return the gain in NDCG at `k`, from the two lists of each of `users`."""
    model, baseline = (
        compute_accuracy(find_hits(items, users, truth), truth.row_counts[users], k)["ndcg"]
        for items in (model_items, baseline_items)
    )
    return _estimate_gain(
        f"ndcg@{k}", float(baseline.mean()), model - baseline, baseline.new_ones(len(users)), baseline_name
    )


def compute_rating_gain(
    predictions: Tensor, baseline_predictions: Tensor, actual: Ratings, baseline_name: str
) -> BaselineGain:
    _, user_rows, counts = actual.users.unique(return_inverse=True, return_counts=True)
    model, baseline = (
        (predicted - actual.values).double().square() for predicted in (predictions, baseline_predictions)
    )
    error_reductions = model.new_zeros(len(counts)).index_add_(0, user_rows, baseline - model)
    rmse, scale = float(baseline.mean().sqrt()), float(baseline.mean().sqrt() + model.mean().sqrt())
    return _estimate_gain(
        "rmse", rmse, error_reductions / (scale or 1), counts, baseline_name
    )  # a − b = (a² − b²) / (a + b)


def _estimate_gain(metric: str, baseline: float, gains: Tensor, counts: Tensor, baseline_name: str) -> BaselineGain:
    gain, low, high = bootstrap_ratios({metric: (gains, counts)})[metric]
    assert low is not None and high is not None
    return BaselineGain(metric, baseline, gain, low, high, baseline_name)
