"""impute: estimate missing ratings, as extra training targets for the rating task."""

import polars as pl

from recpipe.config.settings import Settings
from recpipe.data.edges import IdMaps, merge_edges
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.impute.settings import ImputeSettings
from recpipe.schemas.stage_results import ImputeResult
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.references import FitData


@define_stage("impute")
def impute(context: RunContext, settings: Settings, data: FitData) -> ArtifactRef[ImputeResult] | None:
    if settings.impute.method != "none" and data.task == "rating":
        return _impute_ratings(context, data.events, settings.impute).select_table("imputed")
    reason = "impute.method is none" if data.task == "rating" else "only the rating task uses estimates"
    context.record_skip("impute", reason)
    return None


@cache_step("impute", ImputeResult, numeric=True)
def _impute_ratings(context: RunContext, rows: ArtifactRef, settings: ImputeSettings) -> StepOutput[ImputeResult]:
    from recpipe.impute.knn import impute_ratings
    from recpipe.serialization.arrays import build_graph

    events = context.read_table(rows)
    ids = IdMaps.from_events(events)
    graph = build_graph(merge_edges(events, ids, None), ids, context.device)
    cells = impute_ratings(graph, settings)
    is_blank = graph.edge_matrix.contains_pairs(cells.users, cells.items).cpu().numpy()
    imputed = pl.DataFrame(
        {
            "user": ids.users[cells.users.cpu().numpy()],
            "item": ids.items[cells.items.cpu().numpy()],
            "rating": cells.values.cpu().numpy(),
            "kind": pl.Series(["added", "blank"])[is_blank.astype("i1")],
        }
    )
    summary = f"{is_blank.sum():,} blank ratings filled, {(~is_blank).sum():,} cells added"
    return StepOutput({"imputed": imputed}, ImputeResult(summary=summary))
