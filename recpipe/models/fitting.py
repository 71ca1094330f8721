"""Fits a registered model by the name in its settings."""

from dataclasses import replace

from recpipe.core.dataset import Dataset
from recpipe.models.registry import MODELS
from recpipe.ranking.popularity_prior import WEIGHTS, PopularityPriorScorer
from recpipe.training.context import FitContext, FitResult, hill_climb
from recpipe.training.settings import ModelSettings

_PRIOR_VALIDATION_USERS = 1000


def fit_registered_model(settings: ModelSettings, dataset: Dataset, context: FitContext) -> FitResult:
    result: FitResult = MODELS[settings.name].import_implementation().fit_model(settings, dataset, context)
    if context.task == "ranking":
        return result
    if validation := context.validation:
        users = validation.sample_users(_PRIOR_VALIDATION_USERS)
        weight = hill_climb(
            WEIGHTS,
            1.0,
            lambda w: validation.compute_ndcg(PopularityPriorScorer.from_dataset(result.scorer, dataset, w), users),
        )
    else:
        weight = context.selected_hyperparameters["exposure"]
    return replace(result, selected_hyperparameters={**result.selected_hyperparameters, "exposure": weight})
