"""Fits one model on one dataset."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from recpipe.base.errors import DataError
from recpipe.base.settings import Task
from recpipe.data.edges import IdMaps
from recpipe.data.settings import GraphSettings
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.schemas.stage_results import GraphResult, IngestResult, SpectrumResult, SplitResult, TrainResult
from recpipe.sources.attributes import pivot_attributes
from recpipe.store.workspace import ArtifactRef
from recpipe.training.settings import Horizon, ModelSettings

if TYPE_CHECKING:
    from recpipe.core.dataset import Dataset
    from recpipe.core.graph import Graph
    from recpipe.training.context import FitResult


@dataclass(frozen=True)
class DatasetArtifacts:
    """The inputs of a model's `Dataset`. Those that the model does not use are None, and so not in its cache key."""

    graph: ArtifactRef[GraphResult]
    events: ArtifactRef | None = None
    graph_settings: GraphSettings | None = None  # with `events`, to derive the graph of a time slice
    horizon: Horizon | None = None  # with `events`
    item_attributes: ArtifactRef[IngestResult] | None = None

    def load_dataset(self, context: RunContext) -> tuple[IdMaps, Dataset]:
        from recpipe.serialization.arrays import load_graph
        from recpipe.serialization.dataset import build_dataset

        ids, graph = load_graph(context.open_artifact(self.graph), context.device)
        log = context.read_table(self.events) if self.events else None
        item_features = pivot_attributes(context.read_table(self.item_attributes)) if self.item_attributes else None
        like_threshold = context.get_result(self.graph).like_threshold
        return build_dataset(ids, graph, like_threshold, log, item_features, self.graph_settings)


@cache_step("train", TrainResult, numeric=True)
def fit_model(
    context: RunContext,
    settings: ModelSettings,
    task: Task,
    data: DatasetArtifacts,
    spectrum: ArtifactRef[SpectrumResult] | None,
    imputed: ArtifactRef | None,
    valid: ArtifactRef[SplitResult] | None,
    exclude_seen: bool,
    hyperparameters: dict[str, Any],
    dependencies: list[ArtifactRef[TrainResult]],
) -> StepOutput[TrainResult]:
    from recpipe.core.graph import Ratings
    from recpipe.evaluation.validation import Validation
    from recpipe.models.fitting import fit_registered_model
    from recpipe.serialization.arrays import load_spectrum, to_tensor
    from recpipe.serialization.dataset import load_resized_scorer
    from recpipe.training.context import FitContext

    (ids, dataset), device = data.load_dataset(context), context.device
    validation = imputed_ratings = None
    if valid:
        valid_graph = load_validation_graph(context, valid, data.graph, ids)
        split = context.get_result(valid)
        validation = Validation.from_dataset(dataset, valid_graph, exclude_seen)
        validation = replace(validation, split_method=split.method, window_days=split.validation_days)
        if task == "rating" and not (len(dataset.graph.rated) and len(valid_graph.rated)):
            raise DataError("Too few rows have a rating to both train and validate on. Set task to ranking.")
    if imputed:
        cells = ids.add_indices(context.read_table(imputed))
        imputed_ratings = Ratings(*(to_tensor(cells[name], device) for name in ("user_index", "item_index", "rating")))
    fit_context = FitContext(
        task,
        validation,
        hyperparameters,
        load_spectrum(context.open_artifact(spectrum), device) if spectrum else None,
        imputed_ratings,
        [load_resized_scorer(context.open_artifact(ref), dataset) for ref in dependencies],
        horizon=data.horizon or Horizon(),
        exclude_seen=exclude_seen,
    )
    fit = fit_registered_model(settings, dataset, fit_context)
    description = _describe_hyperparameters(fit.selected_hyperparameters)
    result = TrainResult(
        summary=f"{settings.name}: {description}" if description and valid else settings.name,
        model=settings.name,
        task=task,
        dependencies=[context.get_result(ref).recipe for ref in dependencies],
        graph_hash=context.open_artifact(data.graph).get_content_hash(),
    )
    return build_fit_output(fit, ids, dataset, result)


def load_validation_graph(
    context: RunContext, valid: ArtifactRef[SplitResult], edges: ArtifactRef[GraphResult], ids: IdMaps
) -> Graph:
    from recpipe.release.recommender import build_holdout_graph

    events, like_threshold = context.read_table(valid), context.get_result(edges).like_threshold
    return build_holdout_graph(events, ids.extend_with(events), like_threshold, context.device)


def build_fit_output(fit: FitResult, ids: IdMaps, dataset: Dataset, result: TrainResult) -> StepOutput[TrainResult]:
    from recpipe.evaluation.smoothing import compute_cosine_moments
    from recpipe.serialization.arrays import SIDES, serialize_arrays, serialize_scorer
    from recpipe.serialization.dataset import serialize_dataset

    tables, scorer = serialize_scorer(fit.scorer)
    tables |= serialize_dataset(ids, dataset)
    tables["history"] = [tuple(step) for step in fit.history]
    if fit.parameters:
        tables["parameters"] = serialize_arrays(fit.parameters)
    if fit.curves:
        tables["curves"] = [tuple(point) for point in fit.curves]
    if fit.layers:
        tables["smoothing"] = [
            (depth, side, *compute_cosine_moments(nodes))
            for depth, layer in enumerate(fit.layers)
            for side, nodes in zip(SIDES, layer.split(dataset.graph.shape), strict=True)
        ]
    result = replace(result, selected_hyperparameters=fit.selected_hyperparameters, scorer=scorer)
    return StepOutput(tables, replace(result, has_embeddings=fit.scorer.get_embeddings() is not None))


def _describe_hyperparameters(hyperparameters: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in hyperparameters.items()
        if value is not None and not name.startswith("_")
    )
