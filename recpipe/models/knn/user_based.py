"""What the most similar users thought of the item."""

from recpipe.models.knn.model import fit_neighbours
from recpipe.models.knn.settings import KNNSettings
from recpipe.training.context import FitContext, FitResult


def fit_model(settings: KNNSettings, job: FitContext) -> FitResult:
    return fit_neighbours(settings, job, by_user=True)
