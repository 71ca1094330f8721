"""The tables and the export result of a release, apart from the users' lists, which are ranked in shards."""

from collections.abc import Sequence

import polars as pl
import torch

from recpipe.evaluation.collapse import compute_score_swap_overlap
from recpipe.models.registry import BASELINES
from recpipe.ranking.settings import ExportSettings
from recpipe.ranking.similar import find_similar_items
from recpipe.release.item_rules import evaluate_item_rules
from recpipe.release.recommender import Recommender, flatten_lists
from recpipe.schemas.stage_results import ExportResult
from recpipe.serialization.arrays import serialize_vectors
from recpipe.store.artifact import Artifact
from recpipe.store.parquet import Table


def build_release_tables(
    model: Recommender, catalogue: pl.DataFrame | None, cluster: Artifact | None, settings: ExportSettings
) -> dict[str, Table]:
    """Return every table but `recommendations`. `model` has the rules of `settings` applied."""
    ids, unknown_user = model.ids, torch.tensor([model.graph.user_count], device=model.graph.device)
    item_rules = evaluate_item_rules(ids.items, catalogue, settings)
    tables: dict[str, Table] = {
        "fallback": flatten_lists(model.recommend_items(unknown_user, settings.k, None), ids.items)[1],
        "rules": item_rules,
    }
    if settings.similar:
        lists = find_similar_items(model.scorer, model.dataset, settings.similar, model.item_filter.eligible_mask)
        rows, entries = flatten_lists(lists, ids.items)
        tables["similar_items"] = entries.rename({"item": "similar_item"}).select(ids.items[rows], pl.all())
    if settings.embeddings and (vectors := model.compute_list_vectors()):
        node_ids = pl.concat([ids.users, ids.items]).to_arrow()
        tables["embeddings"] = serialize_vectors(*vectors).set_column(1, "id", node_ids)
    if cluster:
        is_excluded = pl.element().is_in(item_rules.drop_nulls("barred")["item"].implode())
        typical_items = pl.col("typical_items").list.filter(~is_excluded)
        tables["segments"] = cluster.read_table("segments").with_columns(typical_items)
        tables["assignments"] = cluster.read_table("assignments")
    if catalogue is not None:
        tables["items"] = catalogue
    return tables


def build_export_result(
    model: Recommender, catalogue: pl.DataFrame | None, settings: ExportSettings, shard_user_counts: Sequence[int]
) -> ExportResult:
    """`shard_user_counts` has the number of users with a list in each shard."""
    user_count, item_ids = sum(shard_user_counts), model.ids.items
    summary = f"top {settings.k} for {user_count:,} users"
    if len(shard_user_counts) > 1:
        summary += f", in {len(shard_user_counts):,} shards"
    if users_without_list := model.graph.user_count - user_count:
        summary += f"; {users_without_list:,} have seen everything"
    if excluded_count := evaluate_item_rules(item_ids, catalogue, settings)["barred"].count():
        summary += f"; {excluded_count:,} items barred"
    overlap = None
    if model.name not in BASELINES.values():
        seen = model.dataset.seen_matrix if settings.exclude_seen else None
        overlap = compute_score_swap_overlap(model.scorer, model.dataset, seen)
    return ExportResult(
        summary=summary,
        score_swap_overlap=overlap,
        writes_csv=settings.csv,
        user_count=user_count,
        users_without_list=users_without_list,
        warnings=_list_unknown_id_warnings(
            settings, item_ids if catalogue is None else pl.concat([item_ids, catalogue["item"]])
        ),
    )


def _list_unknown_id_warnings(settings: ExportSettings, item_ids: pl.Series) -> list[str]:
    """A mistyped id in `export.block` would leave the intended item in the lists."""
    valid_ids = set(item_ids) if settings.block or settings.allow else set()
    return [
        f"export.{name} has ids that are in neither the log nor the catalogue, such as {unknown_ids[0]!r}."
        for name, ids in (("block", settings.block), ("allow", settings.allow or []))
        if (unknown_ids := [id_ for id_ in ids if id_ not in valid_ids])
    ]
