"""A fitted model with its id maps: the same object behind evaluation, export and `predict`."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from torch import Tensor

from recpipe.base.errors import UsageError
from recpipe.base.settings import Task
from recpipe.cluster.correction import ClusterCorrectedScorer
from recpipe.cluster.segments import Segments
from recpipe.cluster.shortlist import SegmentShortlistScorer
from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.scorer import Factors, Scorer, resize_scorer
from recpipe.data.edges import IdMaps, merge_edges
from recpipe.evaluation.ratings import predict_ratings
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.lists import ItemFilter, build_fallback_scorer, has_positives, recommend_items
from recpipe.ranking.popularity_prior import PopularityPriorScorer
from recpipe.ranking.rerank import Reranker
from recpipe.ranking.rescale import rescale_by_popularity
from recpipe.ranking.settings import ExportSettings, ListRules
from recpipe.ranking.top_k import NO_ITEM, CategoryCap, RankedLists
from recpipe.release.item_rules import evaluate_item_rules
from recpipe.schemas.stage_results import GraphResult, ReleaseMetadata, TrainResult
from recpipe.serialization.arrays import SIDES, build_graph, load_scorer, to_tensor
from recpipe.serialization.dataset import load_dataset
from recpipe.store.artifact import Artifact

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Recommender:
    name: str
    task: Task
    ids: IdMaps  # those of `dataset`, as polars series
    dataset: Dataset
    like_threshold: float | None
    scorer: Scorer
    popularity_prior_weight: float | None
    segments: Segments | None
    item_filter: ItemFilter
    rules: ListRules

    @classmethod
    def load(cls, graph: Artifact, train: Artifact, cluster: Artifact | None, device: torch.device) -> Recommender:
        result = train.get_result(TrainResult)
        if result.graph_hash != graph.get_content_hash():
            raise UsageError(f"The model in {train.path} was fitted on another graph than {graph.path}. Run again.")
        ids, dataset = load_dataset(graph, train, device)
        scorer, segments = load_scorer(train, dataset.graph), None
        if cluster:
            assignments = cluster.read_table("assignments")
            users, items = (to_tensor(assignments.filter(side=side)["segment"], device) for side in SIDES)
            segments = Segments(users, dataset.pad_items(items, 0))  # new items join the largest segment
            if cluster.has_table("correction"):
                offsets = to_tensor(cluster.read_table("correction")["offset"], device).view(segments.shape)
                scorer = ClusterCorrectedScorer(scorer, segments, offsets)
        return cls(
            name=result.model,
            task=result.task,
            ids=ids,
            dataset=dataset,
            like_threshold=graph.get_result(GraphResult).like_threshold,
            scorer=scorer,
            popularity_prior_weight=result.selected_hyperparameters.get("exposure"),
            segments=segments,
            item_filter=ItemFilter(dataset.eligible_mask),
            rules=ListRules(),
        )

    @classmethod
    def from_release(cls, release: Artifact, device: torch.device = _CPU) -> Recommender:
        """Load the model of `release`, with the rules of its exported lists."""
        graph, train, cluster = (release.open_child(f"model/{name}") for name in ("graph", "train", "cluster"))
        if not (graph and train and all(part.verify_checksums() for part in (graph, train, cluster) if part)):
            raise UsageError(f"The release in {release.path} is damaged. Run `recpipe rollback`, or publish a new one.")
        rules = ExportSettings.from_stored(release.get_result(ReleaseMetadata).settings["export"]).rules
        return cls.load(graph, train, cluster, device).apply_rules(
            rules, release.read_table("items") if release.has_table("items") else None
        )

    def apply_rules(self, rules: ListRules, catalogue: pl.DataFrame | None) -> Recommender:
        """Return the model with `rules` and the availability in `catalogue` applied to its lists."""
        item_rules, device, cap = evaluate_item_rules(self.ids.items, catalogue, rules), self.graph.device, None
        eligible_mask = self.dataset.eligible_mask & to_tensor(item_rules["barred"].is_null(), device)
        if not eligible_mask.any():
            raise UsageError(
                "The rules leave no item to recommend. Check export.allow, export.block and the catalogue's "
                "availability, and that their ids are written as in the log."
            )
        if rules.max_per_category:
            if not item_rules["category"].count():
                raise UsageError(
                    "export.max_per_category is set, but no item has a category. Give a catalogue with a category "
                    "column as input.items."
                )
            cap = CategoryCap(
                to_tensor(item_rules["category"].rank("dense").fill_null(0), device), rules.max_per_category
            )
        return replace(self, item_filter=ItemFilter(eligible_mask, cap), rules=rules)

    def replace_scorer(
        self, scorer: Scorer, item_count: int, popularity_prior_weight: float | None = None
    ) -> Recommender:
        """Return another model of the same graph, which scores `item_count` items, with these ids and rules."""
        scorer = resize_scorer(scorer, item_count, self.dataset.item_count)
        return replace(self, scorer=scorer, popularity_prior_weight=popularity_prior_weight, segments=None)

    @property
    def graph(self) -> Graph:
        return self.dataset.graph

    @property
    def ranker(self) -> Scorer:
        """The scores that order the lists."""
        if self.popularity_prior_weight is None:
            return rescale_by_popularity(self.scorer, self.dataset, self.rules.popularity_power)
        # Ratings with the prior are on a log scale, on which a power of popularity changes the prior's weight.
        return PopularityPriorScorer.from_dataset(
            self.scorer, self.dataset, self.popularity_prior_weight * (1 + self.rules.popularity_power)
        )

    def compute_list_vectors(self) -> Factors | None:
        """Return user and item vectors whose inner products are the scores of `lists`, or None if there are none.

        If some users get the fallback list, a last dimension holds its scores, and their other dimensions are 0.
        """
        users = torch.arange(self.graph.user_count, device=self.graph.device)
        if not (self.scorer.get_embeddings() and (factors := self.ranker.get_factors(self.dataset.build_query(users)))):
            return None
        is_personal = has_positives(self.graph, users)[:, None]
        if is_personal.all():
            return factors
        fallback_scores = build_fallback_scorer(self.dataset).scores.clamp(min=0)
        user_vectors = torch.cat([factors[0] * is_personal, ~is_personal], 1)
        return user_vectors, torch.cat([factors[1], fallback_scores[:, None]], 1)

    def recommend_items(self, users: Tensor, k: int, seen: SparseMatrix | None) -> RankedLists:
        def apply_shortlist(scorer: Scorer) -> Scorer:
            if self.rules.by_cluster and self.segments:
                return SegmentShortlistScorer.from_segments(
                    scorer, self.dataset, self.segments, seen, k, self.item_filter.eligible_mask
                )
            return scorer

        ranker = self.ranker
        scorer = (
            ranker.replace_source(apply_shortlist(ranker.source))
            if isinstance(ranker, Reranker)
            else apply_shortlist(ranker)
        )
        return recommend_items(scorer, self.dataset, users, k, seen, self.item_filter)

    def to_recommendation_table(self, lists: RankedLists, users: Tensor, user_ids: pl.Series) -> pl.DataFrame:
        row, entries = flatten_lists(lists, self.ids.items)
        source = pl.Series(["popularity", "model"])[has_positives(self.graph, users).cpu().numpy().astype("i1")[row]]
        return entries.select(user_ids[users.cpu().numpy()[row]], pl.all(), source=source)

    def predict(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return `pairs` with a `score`: a rating within the scale, or the score that orders the lists."""
        dataset, indexed_pairs = self.dataset, self.ids.add_indices(pairs)
        users, items = (to_tensor(indexed_pairs[f"{side}_index"], self.graph.device) for side in SIDES)
        if self.task == "rating":
            scores = predict_ratings(self.scorer, dataset, users, items)
        else:
            scores, query = torch.zeros_like(users).float(), dataset.build_query(users)
            is_personal = has_positives(self.graph, users)
            for scorer, mask in (
                (self.ranker, is_personal & (items < dataset.item_count)),
                (build_fallback_scorer(dataset), ~is_personal & (items < self.graph.item_count)),
            ):
                scores[mask] = scorer.score_pairs(query[mask], items[mask])
        return pairs.with_columns(score=scores.cpu().numpy())


def build_holdout_graph(events: pl.DataFrame, ids: IdMaps, threshold: float | None, device: torch.device) -> Graph:
    """Return the graph of held-out `events`. `ids` must include all of their users and items."""
    return build_graph(merge_edges(events, ids, threshold), ids, device)


def flatten_lists(lists: RankedLists, item_ids: pl.Series) -> tuple[np.ndarray, pl.DataFrame]:
    """Return the list index of each entry, and a table with its item, rank and score."""
    items = lists.items.cpu().numpy()
    row, position = (items != NO_ITEM).nonzero()
    scores = lists.scores.cpu().numpy()[row, position]
    return row, pl.DataFrame(
        {"item": item_ids[items[row, position]], "rank": position.astype("i4") + 1, "score": scores}
    )
