"""cluster: compute the segments in the evaluated fit, and extend them to the refit's new ids."""

from typing import TYPE_CHECKING

import polars as pl

from recpipe.cluster.settings import ClusterSettings
from recpipe.data.edges import IdMaps
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.schemas.stage_results import (
    ClusterResult,
    GraphResult,
    SpectrumResult,
    SplitResult,
    TrainResult,
)
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.references import SELECTED_SECTIONS, ModelArtifacts
from recpipe.tasks.steps.graph import build_spectrum
from recpipe.tasks.steps.trainer import TrainedModel, Trainer
from recpipe.training.settings import SHARED_SPECTRUM

if TYPE_CHECKING:
    from recpipe.cluster.segments import Segments
    from recpipe.core.graph import Graph
    from recpipe.store.parquet import Table


@define_stage("cluster")
def cluster(context: RunContext, trainer: Trainer, model: TrainedModel) -> ModelArtifacts:
    settings, data, segments = trainer.settings, trainer.data, None
    if settings.cluster.method == "none":
        context.record_skip("cluster", "cluster.method is none")
    elif data.first_fit and data.first_fit.cluster:
        segments = _extend_clusters(context, trainer.graph, data.first_fit.cluster)
    elif data.valid:
        spectrum = None
        if not context.get_result(model.artifact).has_embeddings:
            spec = settings.model.get_spectrum_spec(data.task) or SHARED_SPECTRUM
            spectrum = build_spectrum(context, trainer.graph, *spec)
        segments = _find_clusters(context, settings.cluster, trainer.graph, model.artifact, spectrum, data.valid)
    selected_settings = settings.model_dump(mode="json", include={*SELECTED_SECTIONS})
    search = data.first_fit.search if data.first_fit else trainer.search
    return ModelArtifacts(trainer.graph, model.artifact, segments, model.comparison_models, selected_settings, search)


@cache_step("cluster", ClusterResult, numeric=True)
def _find_clusters(
    context: RunContext,
    settings: ClusterSettings,
    edges: ArtifactRef[GraphResult],
    model: ArtifactRef[TrainResult],
    spectrum: ArtifactRef[SpectrumResult] | None,
    valid: ArtifactRef[SplitResult],
) -> StepOutput[ClusterResult]:
    """Cluster the model's normalised embeddings, or the spectrum's if the model has none."""
    from torch.nn.functional import normalize

    from recpipe.cluster import segments as segmentation
    from recpipe.cluster.correction import fit_correction
    from recpipe.release.recommender import Recommender, build_holdout_graph
    from recpipe.serialization.arrays import SIDES, load_ids, load_spectrum, serialize_vectors

    recommender = Recommender.load(context.open_artifact(edges), context.open_artifact(model), None, context.device)
    graph = recommender.graph
    vectors = recommender.scorer.get_embeddings()
    if vectors is None:
        assert spectrum
        vectors = (
            load_spectrum(context.open_artifact(spectrum), context.device)
            .get_embeddings(SHARED_SPECTRUM.rank)
            .split(graph.shape)
        )
    users, items = (  # new items have no node, and so no segment
        segmentation.cluster_points(normalize(side[: adjacency.shape[0]]), settings, fit_mask=adjacency.row_counts > 0)
        for side, adjacency in zip(vectors, (graph.active_edges, graph.active_edges.T), strict=True)
    )
    segments = segmentation.Segments(users.labels, items.labels)

    tables = _build_segment_tables(segments, load_ids(context.open_artifact(edges)), graph)
    tables["centres"] = serialize_vectors(users.centres, items.centres, index="segment")
    tables["history"] = [
        (side, generation, *sse)
        for side, clustering in zip(SIDES, (users, items), strict=True)
        for generation, sse in enumerate(clustering.history)
    ]
    summary, hyperparameters = "{} user and {} item segments".format(*segments.shape), {}
    if recommender.task == "rating":
        events = context.read_table(valid)
        held_out = build_holdout_graph(events, recommender.ids.extend_with(events), None, context.device).rated
        offsets, weight = fit_correction(recommender.scorer, recommender.dataset, segments, held_out)
        tables["correction"] = [
            (user_segment, item_segment, value)
            for user_segment, row in enumerate(offsets.tolist())
            for item_segment, value in enumerate(row)
        ]
        summary, hyperparameters = f"{summary}; correction weight {weight:g}", {"correction_weight": weight}
    return StepOutput(tables, ClusterResult(summary=summary, selected_hyperparameters=hyperparameters))


@cache_step("cluster", ClusterResult, "keep_clusters", numeric=True)
def _extend_clusters(
    context: RunContext, edges: ArtifactRef[GraphResult], first: ArtifactRef[ClusterResult]
) -> StepOutput[ClusterResult]:
    """Assign segments to new ids only, because the correction was fitted on the first fit's assignments."""
    from recpipe.cluster.segments import Segments, assign_new_nodes
    from recpipe.ranking.top_k import NO_ITEM
    from recpipe.serialization.arrays import load_graph, to_tensor

    ids, graph = load_graph(context.open_artifact(edges), context.device)
    first_artifact = context.open_artifact(first)
    first_assignments = first_artifact.read_table("assignments")
    side_labels, new_id_count = [], 0
    for side_ids, links in ((ids.users, graph.active_edges), (ids.items, graph.active_edges.T)):
        assignments = first_assignments.filter(side=side_ids.name)
        labels = side_ids.replace_strict(
            assignments["id"], assignments["segment"], default=NO_ITEM, return_dtype=pl.Int32
        )
        side_labels.append(assign_new_nodes(to_tensor(labels, context.device), links))
        new_id_count += len(side_ids) - assignments.height
    copied_tables = {
        name: first_artifact.read_table(name) for name in ("centres", "correction") if first_artifact.has_table(name)
    }
    return StepOutput(
        _build_segment_tables(Segments(*side_labels), ids, graph) | copied_tables,
        ClusterResult(summary=f"segments kept; {new_id_count:,} new ids placed"),
    )


def _build_segment_tables(segments: Segments, ids: IdMaps, graph: Graph) -> dict[str, Table]:
    from recpipe.cluster.segments import find_typical_items
    from recpipe.ranking.top_k import NO_ITEM

    sides = ((ids.users, segments.users), (ids.items, segments.items))
    assignments = pl.concat(
        pl.select(side=pl.lit(side_ids.name), id=side_ids, segment=pl.Series(labels.int().cpu().numpy()))
        for side_ids, labels in sides
    )
    segment_rows = [
        (
            side_ids.name,
            segment,
            size,
            ids.items[[item for item in typical[segment].tolist() if item != NO_ITEM]].to_list(),
        )
        for (side_ids, labels), typical in zip(sides, find_typical_items(graph, segments), strict=True)
        for segment, size in enumerate(labels.bincount().tolist())
    ]
    return {"assignments": assignments, "segments": segment_rows}
