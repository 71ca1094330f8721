"""Measures a fitted model, its comparison models and the baselines on the test rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl
from torch import Tensor

from recpipe.base.settings import Task
from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph, Ratings
from recpipe.core.query import NO_ITEM
from recpipe.core.scorer import Scorer
from recpipe.data.edges import compute_edge_weights
from recpipe.data.settings import GraphSettings
from recpipe.evaluation.baseline_gain import BaselineGain, compute_ranking_gain, compute_rating_gain
from recpipe.evaluation.ceiling import compute_recall_ceiling
from recpipe.evaluation.holdout import Holdout, sample_rows
from recpipe.evaluation.intervals import Estimate
from recpipe.evaluation.lengths import count_candidates, is_informative, limit_list_length
from recpipe.evaluation.lists import compute_accuracy, find_hits
from recpipe.evaluation.ratings import predict_ratings
from recpipe.evaluation.sampled import SampledTest
from recpipe.evaluation.settings import EvaluateSettings
from recpipe.evaluation.summary import summarise_lists, summarise_ratings
from recpipe.evaluation.validation import Validation
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.popular import model as popular
from recpipe.models.popular.settings import BaselineVariant
from recpipe.models.registry import BASELINE_WEIGHTING, BASELINES, MODELS
from recpipe.ranking.lists import has_positives
from recpipe.ranking.rerank import Reranker
from recpipe.ranking.settings import ListRules
from recpipe.ranking.top_k import RankedLists
from recpipe.release.gate.recall_margin import MARGIN_LIST_LENGTHS, compute_recall_margins
from recpipe.release.gate.refit import TOP_LENGTH
from recpipe.release.item_rules import evaluate_item_rules
from recpipe.release.recommender import Recommender, build_holdout_graph
from recpipe.schemas.stage_results import EvaluateResult
from recpipe.serialization.arrays import to_tensor
from recpipe.serialization.dataset import build_history_graph, extend_histories
from recpipe.training.context import FitContext

_MIN_RELIABLE_USERS = 20
_MAX_MARGIN_USERS = 5000
_MAX_STABILITY_USERS = 500
_GAIN_LENGTH = 20  # the gate uses the nearest of the list lengths
_MAX_OVERLAP = 0.9  # mean share of a list that another user's list also holds
_BASELINE_GRAPH_SETTINGS = GraphSettings.model_validate(BASELINE_WEIGHTING)

Estimates = dict[str, Estimate]  # by metric


class HeldOutEvents(NamedTuple):
    valid: pl.DataFrame
    test: pl.DataFrame
    test_cutoff: datetime | None  # in a split by time


@dataclass
class _Measurements:
    model: Estimates = field(default_factory=dict)
    baselines: dict[str, Estimates] = field(default_factory=dict)  # by name; the gate uses the first
    tables: dict[str, Any] = field(default_factory=dict)
    baseline_gain: BaselineGain | None = None
    recall_margins: dict[str, dict[str, float]] = field(default_factory=dict)
    list_stability: float = 1.0


class Evaluator:
    """`model` was fitted on `edges`, which `graph_settings` weighted, and has its list rules applied.

    If it uses events, its queries also hold the validation events, as do those of every model that it is compared with.
    """

    def __init__(
        self,
        model: Recommender,
        edges: pl.DataFrame,
        graph_settings: GraphSettings,
        held_out: HeldOutEvents,
        catalogue: pl.DataFrame | None,
        settings: EvaluateSettings,
    ) -> None:
        self._edges, self._graph_settings, self._held_out, self._settings = edges, graph_settings, held_out, settings
        self._uses_events, device = model.dataset.events is not None, model.graph.device
        self._model = self._extend_histories(model, held_out.valid, held_out.test_cutoff)
        self._ids = model.ids.extend_with(pl.concat([held_out.valid, held_out.test]))
        self._valid, self._test = (
            build_holdout_graph(events, self._ids, model.like_threshold, device)
            for events in (held_out.valid, held_out.test)
        )
        is_allowed = to_tensor(evaluate_item_rules(self._ids.items, catalogue, model.rules)["barred"].is_null(), device)
        self._allowed_test = replace(self._test, is_positive=self._test.is_positive & is_allowed[self._test.items])
        self._holdout = Holdout.from_dataset(model.dataset, self._allowed_test, model.rules.exclude_seen, self._valid)
        self._users = sample_rows(self._holdout.get_test_users(), settings.max_users)
        self._is_warm = has_positives(model.graph, self._users)
        self._warm_users = self._users[self._is_warm]
        self._candidate_count = count_candidates(
            self._warm_users if len(self._warm_users) else self._users,
            model.item_filter.eligible_mask,
            self._holdout.seen,
        )
        self._lengths = sorted({limit_list_length(min(settings.k), self._candidate_count), *settings.k})

    def evaluate_model(self, comparison_models: Mapping[str, Recommender]) -> tuple[dict[str, Any], EvaluateResult]:
        """Return the tables and the result of the evaluate stage."""
        measurements = _Measurements()
        if self._model.task == "rating" and len(self._test.rated):
            self._measure_ratings(measurements)
        if len(self._users):
            self._measure_rankings(measurements, comparison_models)
        metrics = [
            (name, metric, *estimate)
            for name, estimates in (measurements.baselines | {self._model.name: measurements.model}).items()
            for metric, estimate in estimates.items()
        ]
        return measurements.tables | {"metrics": metrics}, self._build_result(measurements)

    def _extend_histories(self, model: Recommender, events: pl.DataFrame, end_time: datetime | None) -> Recommender:
        if not self._uses_events:
            return model
        dataset = extend_histories(
            model.ids, model.dataset, events, model.like_threshold, self._graph_settings, end_time
        )
        return replace(model, dataset=dataset)

    def _measure_ratings(self, measurements: _Measurements) -> None:
        model, actual, name = self._model, self._test.rated, BASELINES["rating"]
        assert model.like_threshold is not None
        predictions = predict_ratings(model.scorer, model.dataset, actual.users, actual.items)
        baseline_predictions = predict_ratings(
            _fit_unweighted_baseline("rating", model.graph), Dataset.from_graph(model.graph), actual.users, actual.items
        )
        measurements.model |= summarise_ratings(predictions, actual, model.like_threshold)
        measurements.baselines[name] = summarise_ratings(baseline_predictions, actual, model.like_threshold)
        measurements.baseline_gain = compute_rating_gain(predictions, baseline_predictions, actual, name)
        measurements.tables["rating_errors"] = _build_rating_error_table(predictions, actual, self._ids.users)

    def _measure_rankings(self, measurements: _Measurements, comparison_models: Mapping[str, Recommender]) -> None:
        model, holdout, is_warm, warm_users = self._model, self._holdout, self._is_warm, self._warm_users
        sampled_test = None
        if (negative_count := self._settings.sampled_negatives) and len(warm_users):
            graphs = model.graph, self._valid, self._test
            sampled_test = SampledTest.from_holdout(
                warm_users, holdout.truth, graphs, model.item_filter.eligible_mask, negative_count
            )
        lists = self._measure_lists(model, sampled_test, measurements.model)

        baseline_name, baseline = self._select_baseline()
        baselines = {baseline_name: baseline, BASELINES["ranking"]: _fit_unweighted_baseline("ranking", model.graph)}
        baseline_lists = {
            name: self._measure_lists(
                replace(model.replace_scorer(scorer, model.graph.item_count), rules=ListRules()),
                sampled_test,
                measurements.baselines.setdefault(name, {}),
            )
            for name, scorer in baselines.items()
        }
        for name, other in comparison_models.items():
            other = model.replace_scorer(other.scorer, other.dataset.item_count, other.popularity_prior_weight)
            self._measure_lists(other, sampled_test, measurements.baselines.setdefault(name, {}))
        measurements.tables["lists"] = model.to_recommendation_table(lists, self._users, self._ids.users)
        measurements.tables["per_user"] = self._build_per_user_table(lists.items)
        if not len(warm_users):
            return

        items = lists.items[is_warm]
        measurements.recall_margins = self._compute_recall_margins(items)
        if self._uses_events:
            measurements.list_stability = self._measure_list_stability()
        if model.task == "ranking":
            lengths = [length for length in self._lengths if length < self._candidate_count] or self._lengths
            k = min(lengths, key=lambda length: abs(length - _GAIN_LENGTH))
            measurements.baseline_gain = compute_ranking_gain(
                items, baseline_lists[baseline_name].items[is_warm], warm_users, holdout.truth, k, baseline_name
            )
        if isinstance(model.scorer, Reranker):
            source = replace(model, scorer=model.scorer.source)
            candidates = source.recommend_items(warm_users, model.scorer.candidates, holdout.seen)
            measurements.model |= compute_recall_ceiling(candidates.items, warm_users, holdout.truth)

    def _measure_lists(self, model: Recommender, sampled_test: SampledTest | None, output: Estimates) -> RankedLists:
        """Return the lists of `model`, and add their informative metrics to `output`."""
        lists = model.recommend_items(self._users, max(self._settings.k), self._holdout.seen)
        estimates = summarise_lists(lists.items, self._users, self._holdout.truth, model.dataset, self._lengths)
        output |= {name: value for name, value in estimates.items() if is_informative(name, self._candidate_count)}
        if sampled_test:
            sample_size = min(self._candidate_count, self._settings.sampled_negatives + 1)
            estimates = sampled_test.summarise_ranks(model.ranker, model.dataset, self._lengths)
            output |= {name: value for name, value in estimates.items() if is_informative(name, sample_size)}
        return lists

    def _select_baseline(self) -> tuple[str, Scorer]:
        """Return the name and scorer of the ranking baseline that is best on validation, whatever the edge weights."""
        model, histories = self._model, None
        weights = compute_edge_weights(self._edges, _BASELINE_GRAPH_SETTINGS)["weight"]
        graph = replace(model.graph, weights=to_tensor(weights, model.graph.device))
        validation = Validation.from_dataset(Dataset.from_graph(graph), self._valid, model.rules.exclude_seen)
        variant = BaselineVariant.from_hyperparameters(
            popular.select_baseline(graph, validation).selected_hyperparameters
        )
        if self._uses_events and variant.own_items_first:
            histories = build_history_graph(model.ids, model.dataset, model.like_threshold, _BASELINE_GRAPH_SETTINGS)
        return variant.name, popular.build_baseline(graph, variant, histories)

    def _measure_list_stability(self) -> float:
        """Return the share of the top entries that stay when the histories also hold the test events."""
        users, later_events = sample_rows(self._warm_users, _MAX_STABILITY_USERS), pl.concat(self._held_out[:2])
        items, later_items = (
            model.recommend_items(users, TOP_LENGTH, self._holdout.seen).items
            for model in (self._model, self._extend_histories(self._model, later_events, None))
        )
        is_retained = (items[:, :, None] == later_items[:, None]).any(2)[items != NO_ITEM]
        return float(is_retained.double().mean()) if len(is_retained) else 1.0

    def _compute_recall_margins(self, items: Tensor) -> dict[str, dict[str, float]]:
        """Return, by list length and control, the margins that the gate may expect of the release on later events."""
        step, targets = len(items) // _MAX_MARGIN_USERS + 1, self._allowed_test.target_matrix
        items, users = items[::step, : max(MARGIN_LIST_LENGTHS)], self._warm_users[::step]
        rows, positions = (items != NO_ITEM).nonzero().T
        lists = _build_pair_table(users[rows], items[rows, positions]).with_columns(rank=positions.cpu().numpy() + 1)
        events = _build_pair_table(targets.rows, targets.columns).with_columns(period=0)
        seen: SparseMatrix | None = self._holdout.seen and self._holdout.seen.select_rows(users)
        seen_pairs = _build_pair_table(users[seen.rows], seen.columns) if seen else lists.select("user", "item").clear()
        item_count = int(self._model.item_filter.eligible_mask.sum())
        return {
            str(k): {control: round(margin.lower_bound, 6) for control, margin in margins.items()}
            for k in MARGIN_LIST_LENGTHS
            if k <= max(self._settings.k)
            for margins in compute_recall_margins(lists, events, seen_pairs, k, item_count).values()
        }

    def _build_per_user_table(self, items: Tensor) -> pl.DataFrame:
        users, truth = self._users, self._holdout.truth
        hits = find_hits(items, users, truth)
        rows = pl.DataFrame({"user": self._ids.users[users.cpu().numpy()], "cold": (~self._is_warm).cpu().numpy()})
        return pl.concat(
            rows.with_columns(
                pl.lit(k, pl.Int32).alias("k"),
                *(
                    pl.Series(name, values.cpu().numpy())
                    for name, values in compute_accuracy(hits, truth.row_counts[users], k).items()
                ),
            )
            for k in self._lengths
        )

    def _build_result(self, measurements: _Measurements) -> EvaluateResult:
        user_count, estimates = len(self._users), measurements.model
        counts = {
            "users": len(self._warm_users),
            "cold_users": user_count - len(self._warm_users),
            "users_without_truth": len(self._test.users.unique()) - len(self._holdout.get_test_users()),
            "cold_items": int((self._test.items.unique() >= self._model.graph.item_count).sum()),
        }
        warnings = _list_warnings(self._model.name, estimates, min(self._lengths), user_count)
        summary = "{users:,} users; apart: {cold_users:,} cold, {users_without_truth:,} with nothing to find"
        exhaustive_lengths = [str(length) for length in self._settings.k if length >= self._candidate_count]
        if user_count and exhaustive_lengths:
            omission = (
                f"no recall at {', '.join(exhaustive_lengths)}: "
                f"a typical user has only {self._candidate_count} candidate items"
            )
            summary += f"; {omission}"
            if len(exhaustive_lengths) == len(self._settings.k):
                warnings.append(
                    f"Lists of every length in evaluate.k hold the whole catalogue, so there is {omission}."
                )
        return EvaluateResult(
            summary=summary.format(**counts),
            counts=counts,
            metrics=_get_values(estimates),
            intervals={
                metric: [low, high]
                for metric, (_, low, high) in estimates.items()
                if low is not None and high is not None
            },
            baselines={name: _get_values(baseline) for name, baseline in measurements.baselines.items()},
            baseline_name=next(iter(measurements.baselines), None),
            gate_metrics={"lift": measurements.baseline_gain, "signal": measurements.recall_margins},
            list_stability=measurements.list_stability,
            warnings=warnings,
        )


def _get_values(estimates: Estimates) -> dict[str, float]:
    return {metric: estimate.value for metric, estimate in estimates.items()}


def _fit_unweighted_baseline(task: Task, graph: Graph) -> Scorer:
    """Every edge has weight 1, so that gains are comparable between runs with different edge weightings."""
    entry, graph = MODELS[BASELINES[task]], replace(graph, weights=graph.weights.new_ones(len(graph.weights)))
    settings = entry.settings_class(name=BASELINES[task])
    scorer: Scorer = (
        entry.import_implementation().fit_model(settings, Dataset.from_graph(graph), FitContext(task)).scorer
    )
    return scorer


def _build_pair_table(users: Tensor, items: Tensor) -> pl.DataFrame:
    return pl.DataFrame({"user": users.cpu().numpy(), "item": items.cpu().numpy()})


def _build_rating_error_table(predictions: Tensor, actual: Ratings, user_ids: pl.Series) -> pl.DataFrame:
    users, user_rows, counts = (part.cpu() for part in actual.users.unique(return_inverse=True, return_counts=True))
    errors = user_rows.bincount((predictions - actual.values).double().square().cpu())
    return pl.DataFrame({"user": user_ids[users.numpy()], "ratings": counts.numpy(), "squared_error": errors.numpy()})


def _list_warnings(model_name: str, estimates: Estimates, k: int, user_count: int) -> list[str]:
    if not user_count:
        return ["The test part holds no new liked pair, so the lists could not be measured."]
    if user_count < _MIN_RELIABLE_USERS:
        return [
            f"Only {user_count} of the users have a test item to find, so the metrics and their intervals say little."
        ]
    overlap = estimates.get(f"overlap@{k}")
    if overlap and overlap.value > _MAX_OVERLAP and model_name not in BASELINES.values():
        return [f"Lists are nearly the same for everyone: two users' top {k} share {overlap.value:.0%} of their items."]
    return []
