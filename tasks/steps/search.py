"""The steps of a search that use the validation rows: edge weighting, and a candidate's metrics."""

from dataclasses import replace

from recpipe.base.settings import Task
from recpipe.data.edges import compute_edge_weights, subsample_users
from recpipe.data.settings import GraphSettings
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.schemas.stage_results import (
    CandidateResult,
    GraphResult,
    SplitResult,
    TrainResult,
    WeightingResult,
)
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.steps.train import load_validation_graph


@cache_step("graph", WeightingResult, "weighting", numeric=True)
def search_weighting(
    context: RunContext,
    unweighted: ArtifactRef[GraphResult],
    valid: ArtifactRef[SplitResult],
    settings: GraphSettings,
    task: Task,
    exclude_seen: bool,
) -> StepOutput[WeightingResult]:
    """Select the `settings` that are `auto`, by reweighting the edges of the `unweighted` graph."""
    from recpipe.core.dataset import Dataset
    from recpipe.core.graph import Graph
    from recpipe.evaluation.validation import Validation
    from recpipe.search.edge_weighting import (
        MAX_EDGE_COUNT,
        VALIDATION_USER_COUNT,
        Weighting,
        WeightingSearch,
        list_half_lives,
    )
    from recpipe.serialization.arrays import build_graph, load_ids

    ids, edges = load_ids(context.open_artifact(unweighted)), context.open_artifact(unweighted).read_table("edges")
    if task == "ranking" and edges.height > MAX_EDGE_COUNT:
        valid_users = context.read_table(valid)["user"].unique().sort()
        ids, edges = subsample_users(
            ids, edges, MAX_EDGE_COUNT, valid_users.gather_every(len(valid_users) // (2 * VALIDATION_USER_COUNT) + 1)
        )
    graph = build_graph(edges, ids, context.device)

    def build_weighted_graph(option: Weighting) -> Graph:
        return build_graph(
            compute_edge_weights(edges, settings.model_copy(update=option._asdict())), ids, context.device
        )

    weightings = ["binary", "log"] if settings.weighting == "auto" else [settings.weighting]
    half_lives = [settings.half_life_days]
    if settings.half_life_days == "auto":
        half_lives = ["none", *list_half_lives(edges["age"].fill_null(0).to_numpy().max())]
    search = WeightingSearch(
        build_weighted_graph,
        Validation.from_dataset(
            Dataset.from_graph(graph), load_validation_graph(context, valid, unweighted, ids), exclude_seen
        ),
        task,
    )
    selected = search.select_simplest_option([Weighting(weightings[0], half_life) for half_life in half_lives])
    selected = search.select_simplest_option([selected._replace(weighting=weighting) for weighting in weightings])
    decay = "no decay" if selected.half_life_days == "none" else f"half-life {selected.half_life_days:g} days"
    table = [
        (weighting, None if days == "none" else days, value)
        for (weighting, days), value in search.metric_by_option.items()
    ]
    return StepOutput(
        {"weighting": table},
        WeightingResult(summary=f"{selected.weighting} weights, {decay}", graph_settings=selected._asdict()),
    )


@cache_step("train", CandidateResult, "judge", numeric=True)
def evaluate_candidate(
    context: RunContext,
    edges: ArtifactRef[GraphResult],
    trained: ArtifactRef[TrainResult],
    valid: ArtifactRef[SplitResult],
    exclude_seen: bool,
) -> StepOutput[CandidateResult]:
    from recpipe.evaluation.validation import Validation
    from recpipe.serialization.arrays import load_scorer
    from recpipe.serialization.dataset import load_dataset

    ids, dataset = load_dataset(context.open_artifact(edges), context.open_artifact(trained), context.device)
    validation = Validation.from_dataset(dataset, load_validation_graph(context, valid, edges, ids), exclude_seen)
    scorer, fit = load_scorer(context.open_artifact(trained), dataset.graph), context.get_result(trained)
    if fit.task == "rating":
        result = CandidateResult(
            metric="RMSE", value=validation.compute_rmse(scorer), pair_count=len(validation.ratings)
        )
    else:
        _, ndcg, tail_recall, tail_share, coverage = validation.measure_lists(scorer, validation.k)
        result = CandidateResult(
            metric=f"NDCG@{validation.k}",
            value=ndcg,
            pair_count=validation.pair_count,
            tail_recall=tail_recall,
            tail_share=tail_share,
            coverage=coverage,
        )
    return StepOutput({}, replace(result, summary=f"{fit.model}: validation {result.metric} {result.value:.4f}"))
