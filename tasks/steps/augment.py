"""Cached steps that plan GALORE's augmentation and run its second training stage."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from recpipe.augment.settings import AugmentSettings
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.schemas.stage_results import (
    AugmentResult,
    GraphResult,
    SpectrumResult,
    SplitResult,
    TrainResult,
)
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.steps.train import DatasetArtifacts, build_fit_output, load_validation_graph
from recpipe.training.settings import ModelSettings

if TYPE_CHECKING:
    from recpipe.augment.fine_tuning import GaloreResult


@cache_step("augment", AugmentResult, numeric=True)
def build_plan(
    context: RunContext, settings: AugmentSettings, edges: ArtifactRef[GraphResult], trained: ArtifactRef[TrainResult]
) -> StepOutput[AugmentResult]:
    from recpipe.augment.plan import plan_augmentation
    from recpipe.serialization.arrays import load_graph, load_vectors
    from recpipe.serialization.galore_plan import serialize_plan

    ids, graph = load_graph(context.open_artifact(edges), context.device)
    plan = plan_augmentation(
        graph, load_vectors(context.open_artifact(trained), "embeddings", context.device)[1], settings
    )
    summary = (
        f"{len(plan.get_added_pairs(graph)[0]):,} links added, "
        f"{float(plan.drop_rates.mean()):.1%} of edges dropped an epoch, "
        f"{len(plan.synthetic.items):,} synthetic items"
    )
    return StepOutput(serialize_plan(plan, graph, ids), AugmentResult(summary=summary))


@cache_step("train", TrainResult, "train_augmented", numeric=True)
def train_augmented(
    context: RunContext,
    model: ModelSettings,
    settings: AugmentSettings,
    data: DatasetArtifacts,
    spectrum: ArtifactRef[SpectrumResult] | None,
    trained: ArtifactRef[TrainResult],
    plan: ArtifactRef,
    valid: ArtifactRef[SplitResult] | None,
    exclude_seen: bool,
    hyperparameters: dict[str, Any],
) -> StepOutput[TrainResult]:
    from recpipe.augment.fine_tuning import fine_tune_galore
    from recpipe.augment.tail_search import VALIDATION_USER_COUNT
    from recpipe.evaluation.validation import Validation
    from recpipe.serialization.arrays import load_arrays, load_scorer, load_spectrum
    from recpipe.serialization.galore_plan import load_plan
    from recpipe.training.context import FitContext, FitResult, TrainingStep

    (ids, dataset), device = data.load_dataset(context), context.device
    backbone_artifact, backbone = context.open_artifact(trained), context.get_result(trained)
    first_stage = FitResult(
        load_scorer(backbone_artifact, dataset.graph),
        backbone.selected_hyperparameters,
        [TrainingStep(*row) for row in backbone_artifact.read_table("history").iter_rows()],
        parameters=load_arrays(backbone_artifact, "parameters", device),
    )
    validation = None
    if valid:
        valid_graph = load_validation_graph(context, valid, data.graph, ids)
        validation = Validation.from_dataset(dataset, valid_graph, exclude_seen, VALIDATION_USER_COUNT)
    eigenvectors = load_spectrum(context.open_artifact(spectrum), device) if spectrum else None
    fit_context = FitContext("ranking", validation, hyperparameters, eigenvectors, exclude_seen=exclude_seen)
    augmentation_plan = load_plan(context.open_artifact(plan), ids, device)

    galore = fine_tune_galore(model, first_stage, augmentation_plan, settings, dataset, fit_context)

    result = replace(backbone, summary=f"{model.name}, {_describe_outcome(galore, settings)}", backbone=backbone.recipe)
    if galore.before and galore.after:
        result = replace(result, galore_metrics={"before": galore.before._asdict(), "after": galore.after._asdict()})
    return build_fit_output(galore.fit, ids, dataset, result)


def _describe_outcome(galore: GaloreResult, settings: AugmentSettings) -> str:
    before, after = galore.before, galore.after
    if not galore.fit.selected_hyperparameters["augmented"]:
        return f"left as it was: the tail did not gain within an augment.allowance of {settings.allowance:g}"
    if not (before and after):
        return "augmented"
    return (
        f"augmented: validation tail recall {before.tail_recall:.4f} to {after.tail_recall:.4f}, "
        f"overall {before.recall:.4f} to {after.recall:.4f}"
    )
