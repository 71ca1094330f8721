"""Item-based nearest neighbours: scores an item from the user's feedback on similar items."""

from recpipe.core.dataset import Dataset
from recpipe.models.knn.model import fit_neighbours
from recpipe.models.knn.settings import KNNSettings
from recpipe.training.context import FitContext, FitResult


def fit_model(settings: KNNSettings, dataset: Dataset, context: FitContext) -> FitResult:
    return fit_neighbours(settings, dataset, context, by_user=False)
