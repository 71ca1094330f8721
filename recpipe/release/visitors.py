"""Visitors' lists and explanations as tables, with ids and titles."""

import polars as pl
import torch
from torch import Tensor

from recpipe.core.query import NO_ITEM, Query
from recpipe.core.reasons import Explanations, Reason
from recpipe.core.scorer import VisitorModel
from recpipe.ranking.rescale import rescale_by_popularity
from recpipe.ranking.visitors import (
    build_history_query,
    compute_explanations,
    compute_supports,
    recommend_to_visitor,
    resolve_visitor_model,
)
from recpipe.release.item_rules import evaluate_item_rules
from recpipe.release.reason_texts import format_own_item_reason, format_reason
from recpipe.release.recommender import Recommender

type _Sources = list[dict[str, object]]  # one value of the column `because`

_MAX_REASONS = 3
_REASONS_TYPE = pl.List(pl.Struct({"item": pl.String, "title": pl.String, "support": pl.Float64}))
_WITHDRAWN_REASONS = ["blocked", "unavailable"]  # an item that is only missing from `export.allow` may be a reason


class VisitorQueries:
    def __init__(self, recommender: Recommender, catalogue: pl.DataFrame | None) -> None:
        self._recommender, self._dataset = recommender, recommender.dataset
        self._model = resolve_visitor_model(recommender.scorer, recommender.dataset)
        self._has_titles = catalogue is not None
        items = evaluate_item_rules(recommender.ids.items, catalogue, recommender.rules)
        titles = items.select("item", title=pl.lit(None, pl.String)) if catalogue is None else catalogue
        self._items = items.join(titles.select("item", "title"), on="item", how="left", maintain_order="left")

    def recommend_from_items(self, item_ids: pl.Series, k: int, explain: bool) -> pl.DataFrame:
        """Return the list of a visitor whose history is `item_ids`, oldest first. The release has all of them."""
        history, model, rules = self._dataset.items.get_indices(item_ids), self._model, self._recommender.rules
        if model:
            model = model._replace(scorer=rescale_by_popularity(model.scorer, self._dataset, rules.popularity_power))
        items, scores, is_personal = recommend_to_visitor(
            model, self._dataset, history, k, rules.exclude_seen, self._recommender.item_filter
        )
        sources = pl.Series(["popularity", "model" if model and model.is_exact else "approximate"])
        lists = self._items[items.numpy()].select(
            "item",
            rank=pl.int_range(1, pl.len() + 1, dtype=pl.Int32),
            score=pl.Series(scores.numpy()),
            source=sources[is_personal.int().numpy()],
            **({"title": "title"} if self._has_titles else {}),
        )
        return self._add_reasons(lists, build_history_query(self._dataset, history)) if explain else lists

    def explain_lists(self, lists: pl.DataFrame) -> pl.DataFrame:
        """Return users' `lists` with the columns `explanation` and `because`."""
        explained_lists = []
        for user_list in lists.partition_by("user") or [lists]:
            users = self._dataset.users.get_indices(user_list["user"].head(1))
            explained_lists.append(self._add_reasons(user_list, self._dataset.build_query(users[users >= 0])))
        return pl.concat(explained_lists)

    def _add_reasons(self, user_list: pl.DataFrame, query: Query) -> pl.DataFrame:
        model, history, weights = self._model, query.history.columns, query.history.values
        label = "not personal" if model is None else "exact" if model.is_exact and model.is_linear else "approximate"
        texts = ["not personal" if source == "popularity" else label for source in user_list["source"]]
        reasons: list[_Sources] = [[] for _ in range(user_list.height)]
        personal_rows = (user_list["source"] != "popularity").arg_true()
        if model and len(history) and len(personal_rows):
            items = self._dataset.items.get_indices(user_list["item"][personal_rows])
            if explanations := compute_explanations(self._recommender.scorer, query, items[None]):
                entries = self._describe_explanations(model, query, items, explanations)
            else:
                entries = [(label, sources) for sources in self._find_supporting_items(model, history, weights, items)]
            for row, (text, sources) in zip(personal_rows, entries, strict=True):
                texts[row], reasons[row] = text, sources
        return user_list.with_columns(
            explanation=pl.Series(texts, dtype=pl.String), because=pl.Series(reasons, dtype=_REASONS_TYPE)
        )

    def _find_supporting_items(
        self, model: VisitorModel, history: Tensor, weights: Tensor, items: Tensor
    ) -> list[_Sources]:
        """Return, for each of `items`, the items of `history` with the largest positive support."""
        supports = compute_supports(model, self._dataset, history, weights, items)
        history_items = self._items[history.numpy()]
        supports[history_items["barred"].is_in(_WITHDRAWN_REASONS).fill_null(False).to_list()] = 0
        top_supports, indices = (part[:, :_MAX_REASONS] for part in supports.T.sort(descending=True, stable=True))
        return [
            [
                {"item": history_items["item"][index], "title": history_items["title"][index], "support": support}
                for index, support in zip(row_indices, row_supports, strict=True)
                if support > 0
            ]
            for row_indices, row_supports in zip(indices.tolist(), top_supports.tolist(), strict=True)
        ]

    def _describe_explanations(
        self, model: VisitorModel, query: Query, items: Tensor, explanations: Explanations
    ) -> list[tuple[str, _Sources]]:
        """Return the text and the source item of each of `items`. A withdrawn source item is omitted."""
        reasons, source_items = (part[0] for part in explanations)
        # Row n is for the source of item n. Rows without a source score item 0, and are not read.
        supports = compute_supports(model, self._dataset, source_items.clamp(min=0), torch.ones(len(items)), items)
        entries = []
        for reason, source_item, support in zip(
            map(Reason, reasons.tolist()), source_items.tolist(), supports.diagonal().tolist(), strict=True
        ):
            sources: _Sources = []
            source_label = None
            if source_item != NO_ITEM:
                source = self._items.row(source_item, named=True)
                if source["barred"] not in _WITHDRAWN_REASONS:
                    sources = [{"item": source["item"], "title": source["title"], "support": support}]
                    source_label = source["title"] or source["item"]
            if reason == Reason.OWN_ITEM:
                entries.append((format_own_item_reason(query.events, source_item), sources))
            else:
                entries.append((format_reason(reason, source_label), sources))
        return entries
