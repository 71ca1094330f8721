"""evaluate: the only task that reads the test rows."""

from datetime import datetime

from recpipe.config.settings import Settings
from recpipe.data.settings import GraphSettings
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.evaluation.settings import EvaluateSettings
from recpipe.ranking.settings import ListRules
from recpipe.schemas.stage_results import EvaluateResult, SplitResult
from recpipe.store import hashing
from recpipe.store.runs.results import EvaluationReport, ModelSelection
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.references import ModelArtifacts, SplitLog


@define_stage("evaluate")
def evaluate(
    context: RunContext, settings: Settings, parts: SplitLog, model: ModelArtifacts
) -> ArtifactRef[EvaluateResult]:
    import torch

    valid, test, log = parts.artifact.select_table("valid"), parts.artifact.select_table("test"), parts.log
    evaluation = _compute_metrics(
        context, model.references, valid, test, settings.evaluate, settings.export.rules, log.catalogue
    )
    result, fit = context.get_result(evaluation), context.get_result(model.train)
    requested_graph, selected_graph = settings.graph.model_dump(), model.selected_settings["graph"]
    selected = {
        name: selected_graph[name] for name in ("weighting", "half_life_days") if requested_graph[name] == "auto"
    }
    selected |= {name: value for name, value in fit.selected_hyperparameters.items() if not name.startswith("_")}
    selected |= context.get_result(model.cluster).selected_hyperparameters if model.cluster else {}
    selected |= {"baseline": result.baseline_name} if result.baseline_name else {}
    locations = {ref.stage: ref.location for ref in (log.events, parts.artifact, *model.by_stage.values(), evaluation)}
    environment = {"device": context.device.type, "threads": torch.get_num_threads()} | hashing.get_library_versions()
    context.record_result(ModelSelection(fit.model, log.task))
    context.record_result(EvaluationReport(result, locations, selected, environment))
    return evaluation


@cache_step("evaluate", EvaluateResult, numeric=True)
def _compute_metrics(
    context: RunContext,
    fit: ModelArtifacts,
    valid: ArtifactRef[SplitResult],
    test: ArtifactRef[SplitResult],
    settings: EvaluateSettings,
    rules: ListRules,
    catalogue: ArtifactRef | None = None,
) -> StepOutput[EvaluateResult]:
    from recpipe.release.evaluation import Evaluator, HeldOutEvents

    items, cutoffs = context.read_table(catalogue) if catalogue else None, context.get_result(test).cutoffs
    evaluator = Evaluator(
        fit.load_recommender(context).apply_rules(rules, items),
        context.read_table(fit.graph.select_table("edges")),
        GraphSettings.model_validate(fit.selected_settings["graph"]),
        HeldOutEvents(
            context.read_table(valid),
            context.read_table(test),
            datetime.fromisoformat(cutoffs["test"]) if cutoffs else None,
        ),
        items,
        settings,
    )
    comparison_models = {
        name: ModelArtifacts(fit.graph, ref, None).load_recommender(context)
        for name, ref in fit.comparison_models.items()
    }
    return StepOutput(*evaluator.evaluate_model(comparison_models))
