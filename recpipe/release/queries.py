"""Queries on a release.

Lists are read directly from its Parquet files. `predict`, visitors' lists and explanations load the model and torch.
"""

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from recpipe.base.display import TableDisplay, select_main_metrics
from recpipe.base.errors import UsageError
from recpipe.schemas.stage_results import ReleaseMetadata
from recpipe.store.artifact import Artifact
from recpipe.store.releases.open_release import OpenRelease
from recpipe.store.workspace import Workspace

if TYPE_CHECKING:
    from recpipe.release.recommender import Recommender
    from recpipe.release.visitors import VisitorQueries

IdOrIds = str | int | Iterable[str | int]

_MIN_NUMERIC_MATCHES = 3
_NEW_ITEMS_TABLE = "model/train/new_items"


class Release(TableDisplay):
    def __init__(self, workspace: Workspace) -> None:
        """Open the current release of `workspace`, or its root if that is a release directory."""
        location = workspace.get_current_location()
        self.path = workspace.root / (location or "")
        artifact = Artifact.from_path(self.path)
        metadata = artifact.get_result(ReleaseMetadata) if artifact else ReleaseMetadata()
        if location is None and not (artifact and artifact.has_table("recommendations") and metadata.run_id):
            raise UsageError(f"{workspace.root} has no published release. Run `recpipe run`, or check --workspace.")
        if artifact is None:
            raise UsageError(
                f"The release in {self.path} is missing or damaged. Run `recpipe run` to publish a new one."
            )
        self._artifact = OpenRelease.from_artifact(artifact)
        self._scan_table = self._artifact.scan_table
        self._settings = metadata.settings
        self.run_id, self.model, self.metrics = metadata.run_id, metadata.model, metadata.metrics

    def recommend(
        self, users: IdOrIds | None = None, k: int | None = None, *, items: IdOrIds | None = None, explain: bool = False
    ) -> pl.DataFrame:
        """Return the exported list of each of `users`, in input order. Unknown users get the popularity list.

        With `items` instead, return the list of a visitor with that history. `explain` adds each entry's reasons.
        """
        if items is not None and users is None:
            k = _validate_list_length(k) or self._settings["export"]["k"]
            item_ids = self._select_known_items(items)
            return self._visitor_queries.recommend_from_items(item_ids, k, explain)
        if users is None or items is not None:
            raise UsageError("Give either users, or the items that a visitor likes.")
        requested_ids = _parse_ids(users, "user")
        stored_lists = (
            self._scan_table("recommendations").filter(pl.col("user").is_in(requested_ids.implode())).collect()
        )
        unknown_users = self._find_unknown_ids(
            requested_ids.filter(~requested_ids.is_in(stored_lists["user"].implode()))
        )
        fallback = self._scan_table("fallback").with_columns(source=pl.lit("popularity")).collect()
        lists = pl.concat([stored_lists, unknown_users.to_frame().join(fallback, how="cross")])
        lists = self._format_lists(requested_ids, lists, k, "item")
        return self._visitor_queries.explain_lists(lists) if explain else lists

    def similar(self, items: IdOrIds, k: int | None = None) -> pl.DataFrame:
        if not self._artifact.has_table("similar_items"):
            raise UsageError("This release has no similar items. Run again with export.similar above 0.")
        requested_ids = _parse_ids(items, "item")
        if len(unknown := self._find_unknown_ids(requested_ids)):
            raise UsageError(f"The release has no item {unknown[0]!r}. Give ids as they are written in the log.")
        if self._artifact.has_table("rules"):
            excluded_items = (
                self._scan_table("rules")
                .filter(pl.col("item").is_in(requested_ids.implode()))
                .drop_nulls("barred")
                .collect()
            )
            for item, exclusion_reason in excluded_items.select("item", "barred").iter_rows():
                warnings.warn(f"{item!r} is {exclusion_reason}, so it has no similar items.", stacklevel=2)
        lists = self._scan_table("similar_items").filter(pl.col("item").is_in(requested_ids.implode())).collect()
        return self._format_lists(requested_ids, lists, k, "similar_item")

    def predict(self, pairs: Any) -> pl.DataFrame:
        """Return `user`, `item` and `score` for each row of `pairs`, a file or a table."""
        from recpipe.sources.pairs import read_requested_pairs

        requested_pairs = read_requested_pairs(pairs, self._settings["input"])
        for side in ("user", "item"):
            self._find_unknown_ids(requested_pairs[side].drop_nulls().unique())
        return self._recommender.predict(requested_pairs)

    def read_table(self, name: str) -> pl.DataFrame:
        """Return a Parquet table of the release by its path without the suffix, such as `segments`."""
        if not self._artifact.has_table(name):
            raise UsageError(f"The release has no table {name!r}. Choose from {', '.join(self._artifact.tables)}.")
        return self._artifact.read_table(name)

    def _get_display_fields(self) -> dict[str, object]:
        return {
            "run_id": self.run_id,
            "model": self.model,
            **select_main_metrics(self.metrics),
            "tables": ", ".join(name for name in self._artifact.tables if "/" not in name),
            "path": str(self.path),
        }

    @cached_property
    def _recommender(self) -> Recommender:
        from recpipe.release.recommender import Recommender

        return Recommender.from_release(self._artifact)

    @cached_property
    def _visitor_queries(self) -> VisitorQueries:
        from recpipe.release.visitors import VisitorQueries

        return VisitorQueries(
            self._recommender, self._scan_table("items").collect() if self._artifact.has_table("items") else None
        )

    def _select_known_items(self, items: IdOrIds) -> pl.Series:
        """Return the known ids in `items`. Items can be newer than the release, so only all-unknown is an error."""
        requested_ids = _parse_ids(items, "item")
        unknown = self._find_unknown_ids(requested_ids)
        if len(unknown):
            problem = f"The release has no item {', '.join(map(repr, unknown.head(5)))}."
            if len(unknown) == len(requested_ids):
                raise UsageError(f"{problem} Give ids as they are written in the log.")
            warnings.warn(f"{problem} The list is made from the others.", stacklevel=3)
        return requested_ids.filter(~requested_ids.is_in(unknown.implode()))

    def _find_unknown_ids(self, ids: pl.Series) -> pl.Series:
        """Return the unknown `ids`. Raise `UsageError` if most match known ids numerically: a type conversion."""
        if ids.is_empty():
            return ids
        known_ids = self._scan_table(f"model/graph/{ids.name}s").collect().to_series()
        if ids.name == "item" and self._artifact.has_table(_NEW_ITEMS_TABLE):
            known_ids = known_ids.append(self._scan_table(_NEW_ITEMS_TABLE).collect().to_series())
        unknown = ids.filter(~ids.is_in(known_ids.implode()))
        if len(unknown):
            matches = _extract_numbers(unknown).join(_extract_numbers(known_ids), on="number", maintain_order="left")
            # Without a decimal point, a few matches can be coincidental: 7 and 007 are different ids.
            has_decimal_point = (matches["id"] + matches["id_right"]).str.contains(".", literal=True).any()
            if matches.height > len(unknown) / 2 and (has_decimal_point or matches.height >= _MIN_NUMERIC_MATCHES):
                requested_id, _, stored_id = matches.row(0)
                raise UsageError(
                    f"There is no {ids.name} {requested_id!r}, but there is {stored_id!r}. Ids are text: "
                    "give them exactly as they are written in the log."
                )
        return unknown

    def _format_lists(
        self, requested_ids: pl.Series, lists: pl.DataFrame, k: int | None, item_column: str
    ) -> pl.DataFrame:
        if _validate_list_length(k):
            lists = lists.filter(pl.col("rank") <= k)
        lists = requested_ids.to_frame().join(lists.sort("rank"), on=requested_ids.name, maintain_order="left_right")
        if not self._artifact.has_table("items"):
            return lists
        titles = self._scan_table("items").select(pl.col("item").alias(item_column), "title").collect()
        return lists.join(titles, on=item_column, how="left", maintain_order="left")


def _validate_list_length(k: int | None) -> int | None:
    if k is not None and k < 1:
        raise UsageError(f"k is {k}; ask for at least 1 item.")
    return k


def _parse_ids(ids: IdOrIds, name: str) -> pl.Series:
    values = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    return pl.Series(name, [str(value) for value in values], pl.String).unique(maintain_order=True)


def _extract_numbers(ids: pl.Series) -> pl.DataFrame:
    """Return the integer-like `ids`, each with its number without leading zeros or a trailing `.0`."""
    return pl.DataFrame({"id": ids, "number": ids.str.extract(r"^0*(\d+?)(?:\.0+)?$")}).drop_nulls()
