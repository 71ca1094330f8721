"""The graph's edges and its spectrum."""

import numpy as np
import polars as pl

from recpipe.base.errors import DataError
from recpipe.data.edges import IdMaps, compute_edge_weights, merge_edges, resolve_like_threshold
from recpipe.data.outliers import subsample_outlier_users
from recpipe.data.settings import GraphSettings
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.schemas.stage_results import GraphResult, SpectrumResult
from recpipe.store.workspace import ArtifactRef
from recpipe.training.costs import GraphSize


@cache_step("graph", GraphResult)
def build_edges(context: RunContext, rows: ArtifactRef, settings: GraphSettings) -> StepOutput[GraphResult]:
    events = context.read_table(rows)
    ids, threshold = IdMaps.from_events(events), resolve_like_threshold(events, settings)
    edges = compute_edge_weights(merge_edges(events, ids, threshold), settings)
    if not edges["liked"].any():
        if threshold is None:
            raise DataError("No positive interactions: every pair ends in a dislike. Check input.event_weights.")
        raise DataError(f"No rating reaches {threshold:g}, so there are no positive edges. Lower graph.like_threshold.")
    summary = f"{len(ids.users):,} users, {len(ids.items):,} items, {edges.height:,} edges"
    if threshold is not None:
        summary += f"; liked from {threshold:.3g} up"
    active_edges = subsample_outlier_users(edges).filter(pl.col("liked") | (pl.col("weight") > 0))
    degrees = (np.bincount(active_edges[side].to_numpy()) for side in ("user_index", "item_index"))
    size = GraphSize(
        len(ids.users), len(ids.items), edges.height, *(int(degree @ degree) for degree in degrees)
    )._asdict()
    tables = {"users": ids.users.to_frame(), "items": ids.items.to_frame(), "edges": edges}
    amounts_vary = edges["amount"].n_unique() > 1
    return StepOutput(
        tables,
        GraphResult(
            summary=summary,
            like_threshold=threshold,
            size=size,
            amounts_vary=amounts_vary,
            has_unseen_edges=not edges["is_seen"].all(),
        ),
    )


@cache_step("graph", SpectrumResult, "spectrum", numeric=True)
def build_spectrum(
    context: RunContext, edges: ArtifactRef[GraphResult], rank: int, damping: float
) -> StepOutput[SpectrumResult]:
    from recpipe.kernels.spectrum import compute_spectrum
    from recpipe.serialization.arrays import load_graph, serialize_spectrum

    spectrum = compute_spectrum(
        load_graph(context.open_artifact(edges), context.device)[1].positive_matrix, rank, damping
    )
    return StepOutput(
        serialize_spectrum(spectrum), SpectrumResult(summary=f"spectrum of rank {spectrum.rank}", damping=damping)
    )
