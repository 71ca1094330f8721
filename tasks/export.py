"""export: the tables of a release."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import polars as pl

from recpipe.base.progress import track_progress
from recpipe.config.settings import Settings
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.engine.dask_cluster import check_cluster, map_on_cluster
from recpipe.engine.stage import define_stage
from recpipe.ranking.settings import ExportSettings
from recpipe.schemas.stage_results import ExportResult
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.references import ModelArtifacts, ValidatedLog

if TYPE_CHECKING:
    import numpy as np

    from recpipe.ranking.top_k import RankedLists
    from recpipe.release.recommender import Recommender


@define_stage("export")
def export(
    context: RunContext, settings: Settings, log: ValidatedLog, model: ModelArtifacts
) -> ArtifactRef[ExportResult]:
    return _build_tables(context, model.references, log.catalogue, settings.export)


def check_export_cluster(context: RunContext, settings: Settings, log: ValidatedLog) -> None:
    """Fail before training if export will need a Dask cluster that is not usable."""
    if (
        context.includes_stage("export")
        and log.profile.distinct["user"] * settings.export.k > settings.export.shard_rows
    ):
        check_cluster(context)


@cache_step("export", ExportResult, numeric=True)
def _build_tables(
    context: RunContext, fit: ModelArtifacts, catalogue: ArtifactRef | None, settings: ExportSettings
) -> StepOutput[ExportResult]:
    import torch

    from recpipe.ranking.top_k import RankedLists
    from recpipe.release.tables import build_export_result, build_release_tables

    items = context.read_table(catalogue) if catalogue else None
    model = fit.load_recommender(context).apply_rules(settings.rules, items)
    graph = model.graph
    spans = plan_shards(graph.user_count, min(settings.k, model.dataset.item_count), settings.shard_rows)
    user_counts: list[int] = []

    def iter_recommendations() -> Iterator[pl.DataFrame]:
        shard_lists = (_rank_shard(model, settings, span) for span in spans)
        if context.cluster and len(spans) > 1:
            arrays = map_on_cluster(
                context, _rank_shard_on_worker, [(_ExportedModel(fit, catalogue, settings), span) for span in spans]
            )
            shard_lists = (
                RankedLists(*(torch.from_numpy(part).to(graph.device) for part in parts)) for parts in arrays
            )
        with track_progress("shards", len(spans)) as advance:
            for lists, span in zip(shard_lists, spans, strict=True):
                rows = model.to_recommendation_table(lists, torch.arange(*span, device=graph.device), model.ids.users)
                user_counts.append(int((rows["rank"] == 1).sum()))
                yield rows
                advance()

    cluster = context.open_artifact(fit.cluster) if fit.cluster else None
    tables = {"recommendations": iter_recommendations(), **build_release_tables(model, items, cluster, settings)}
    return StepOutput(tables, lambda: build_export_result(model, items, settings, user_counts))


def plan_shards(user_count: int, k: int, max_rows: int) -> list[tuple[int, int]]:
    """Return (start, end) user ranges of equal size. They are independent of the machine, and so are the lists."""
    count = -(-user_count // max(max_rows // k, 1))
    return list(pairwise(user_count * shard // count for shard in range(count + 1)))


def _rank_shard(model: Recommender, settings: ExportSettings, span: tuple[int, int]) -> RankedLists:
    import torch

    users = torch.arange(*span, device=model.graph.device)
    return model.recommend_items(users, settings.k, model.dataset.seen_matrix if settings.exclude_seen else None)


@dataclass(frozen=True)
class _ExportedModel:
    """The cache key under which a Dask worker loads the exported model once for all of its shards."""

    fit: ModelArtifacts
    catalogue: ArtifactRef | None
    settings: ExportSettings

    def __hash__(self) -> int:
        return hash(self.fit.train)


@lru_cache(1)
def _load_recommender(context: RunContext, exported_model: _ExportedModel) -> Recommender:
    return exported_model.fit.load_recommender(context).apply_rules(
        exported_model.settings.rules,
        context.read_table(exported_model.catalogue) if exported_model.catalogue else None,
    )


def _rank_shard_on_worker(
    context: RunContext, exported_model: _ExportedModel, span: tuple[int, int]
) -> list[np.ndarray]:
    """Return item indices and scores, which are smaller than the table's rows."""
    from recpipe.kernels.runtime import seed_torch

    with seed_torch(context.seed):
        return [
            part.cpu().numpy()
            for part in _rank_shard(_load_recommender(context, exported_model), exported_model.settings, span)
        ]
