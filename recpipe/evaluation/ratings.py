"""Rating predictions and their errors, pooled over pairs."""

import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.query import VISITOR
from recpipe.core.scorer import Scorer


def predict_ratings(scorer: Scorer, dataset: Dataset, users: Tensor, items: Tensor) -> Tensor:
    """Return predictions clipped to the ratings' range. Indices past the dataset's last are unknown ids."""
    query, ratings = dataset.build_query(users.where(users < len(dataset.users), VISITOR)), dataset.graph.rated.values
    return scorer.score_pairs(query, items.where(items < dataset.item_count, -1)).clamp(ratings.min(), ratings.max())


def compute_rmse(predicted: Tensor, actual: Tensor) -> float:
    return float((predicted - actual).double().square().mean().sqrt())


def compute_rating_metrics(predicted: Tensor, actual: Tensor, threshold: float) -> dict[str, float]:
    """A rating of at least `threshold` is high. AUC is omitted unless `actual` has both high and low ratings."""
    is_high, is_predicted_high = actual >= threshold, predicted >= threshold
    true_positive_count, high_count, predicted_high_count = (
        int((is_high & is_predicted_high).sum()),
        int(is_high.sum()),
        int(is_predicted_high.sum()),
    )
    metrics = {
        "rmse": compute_rmse(predicted, actual),
        "mae": float((predicted - actual).double().abs().mean()),
        "precision": true_positive_count / max(predicted_high_count, 1),
        "recall": true_positive_count / max(high_count, 1),
        "f1": 2 * true_positive_count / max(high_count + predicted_high_count, 1),
    }
    if 0 < high_count < len(actual):
        low_predictions = predicted[~is_high].sort().values
        below, up_to = (torch.searchsorted(low_predictions, predicted[is_high], right=right) for right in (False, True))
        metrics["auc"] = float((below + up_to).double().mean()) / (2 * len(low_predictions))
    return metrics
