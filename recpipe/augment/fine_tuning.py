"""GALORE's second stage: fine-tunes the trained model on a graph that is resampled in each epoch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from recpipe.augment.encoder import build_augmented_encoder
from recpipe.augment.plan import AugmentationPlan
from recpipe.augment.settings import AugmentSettings
from recpipe.augment.tail_search import (
    CUTOFF,
    STRENGTHS,
    TailParameters,
    search_tail_parameters,
)
from recpipe.core.dataset import Dataset
from recpipe.core.scorer import EmbeddingScorer
from recpipe.evaluation.validation import RankingMetrics
from recpipe.models.registry import MODELS
from recpipe.training.context import CurvePoint, FitContext, FitResult
from recpipe.training.item_scale import ItemScale
from recpipe.training.loop import train_network
from recpipe.training.ranking import build_embedding_scorer, build_objective
from recpipe.training.settings import ModelSettings, TrainingSettings

_EPOCH_RATIO = 1 / 3  # second-stage epochs per first-stage epoch
_MAX_POSITIVE_SHARE = 0.5  # maximum share of the positive item in a hard negative


@dataclass(frozen=True)
class GaloreResult:
    """`fit` holds the first stage's scorer if fine-tuning did not improve the tail. A refit has no metrics."""

    fit: FitResult
    before: RankingMetrics | None = None
    after: RankingMetrics | None = None


def fine_tune_galore(
    model: ModelSettings,
    first_stage: FitResult,
    plan: AugmentationPlan,
    settings: AugmentSettings,
    dataset: Dataset,
    context: FitContext,
) -> GaloreResult:
    """Fine-tune `first_stage`. In a refit, `context` has the hyperparameters that this function selected."""
    graph, validation = dataset.graph, context.validation
    backbone, training = (
        MODELS[model.name]
        .import_implementation()
        .build_backbone(model, dataset, replace(context, selected_hyperparameters=first_stage.selected_hyperparameters))
    )
    if settings.two_stage:
        backbone.load_state_dict(first_stage.parameters)
    encoder = build_augmented_encoder(backbone, graph, plan, settings)
    training = _build_schedule(
        training, first_stage.selected_hyperparameters["epochs"], encoder.learning_rate_factor, settings
    )
    compute_losses = build_objective(
        encoder, training, encoder.compute_positive_weights(), _MAX_POSITIVE_SHARE if settings.hard_negatives else 0.0
    )

    def iterate_epoch_losses() -> Iterator[Tensor]:
        encoder.resample_edges()
        return compute_losses(first_stage.selected_hyperparameters["temperature"])

    # No early stopping: overall accuracy alone would end the stage before the tail has gained.
    history = [*first_stage.history, *train_network(encoder, iterate_epoch_losses, training, trial="augmented").history]
    scale = ItemScale.from_settings(training, first_stage.selected_hyperparameters)
    first_vectors, second_vectors = (
        first_stage.scorer.get_embeddings(),
        scale.scale_items(build_embedding_scorer(encoder, graph), graph).get_embeddings(),
    )
    assert first_vectors

    def build_scorer(parameters: TailParameters) -> EmbeddingScorer:
        interpolated = EmbeddingScorer(
            *(start.lerp(end, parameters.strength) for start, end in zip(first_vectors, second_vectors, strict=True))
        )
        return ItemScale(1.0, parameters.tilt).scale_items(interpolated, graph)

    def build_result(parameters: TailParameters | None, curves: Sequence[CurvePoint] = ()) -> FitResult:
        hyperparameters = {
            **first_stage.selected_hyperparameters,
            "augmented": parameters is not None,
            **(parameters._asdict() if parameters else {}),
        }
        return FitResult(
            build_scorer(parameters) if parameters else first_stage.scorer, hyperparameters, history, curves=curves
        )

    if validation is None:
        return GaloreResult(
            build_result(
                TailParameters(context.selected_hyperparameters["strength"], context.selected_hyperparameters["tilt"])
            )
        )
    before = validation.measure_lists(first_stage.scorer, CUTOFF)
    strengths = STRENGTHS if settings.two_stage else STRENGTHS[:1]  # retrained vectors cannot be interpolated
    best, metrics_by_parameters = search_tail_parameters(
        lambda parameters: validation.measure_lists(build_scorer(parameters), CUTOFF),
        before,
        settings.allowance,
        strengths,
    )
    curves = [_build_curve_point("before", before)]
    curves += [
        _build_curve_point(f"after, at strength {parameters.strength:g}", metrics_by_parameters[parameters])
        for parameters in sorted(metrics_by_parameters)
    ]
    return GaloreResult(
        build_result(best, curves if validation.candidate_count > CUTOFF else ()),
        before,
        metrics_by_parameters[best] if best else before,
    )


def _build_schedule(
    training: TrainingSettings, first_epoch_count: int, learning_rate_factor: float, settings: AugmentSettings
) -> TrainingSettings:
    """Return a short schedule at a reduced learning rate or, without `two_stage`, one as long as both stages."""
    epochs = math.ceil(_EPOCH_RATIO * first_epoch_count) if settings.epochs == "auto" else settings.epochs
    if not settings.two_stage:
        return training.model_copy(update={"epochs": first_epoch_count + epochs})
    return training.model_copy(
        update={"epochs": epochs, "learning_rate": learning_rate_factor * training.learning_rate}
    )


def _build_curve_point(series: str, metrics: RankingMetrics) -> CurvePoint:
    return CurvePoint(
        "Tail for overall accuracy",
        f"Recall@{CUTOFF}",
        f"Tail Recall@{CUTOFF}",
        series,
        metrics.recall,
        metrics.tail_recall,
    )
