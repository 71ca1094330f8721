"""The workloads of `benchmarks.gpu`. They import only the numeric packages, and run under Python 3.12."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from benchmarks.support.synthetic import SIZES, generate_events
from recpipe.augment.fine_tuning import fine_tune_galore
from recpipe.augment.plan import plan_augmentation
from recpipe.augment.settings import AugmentSettings
from recpipe.base.settings import Task
from recpipe.cluster.correction import fit_correction
from recpipe.cluster.segments import Segments, assign_new_nodes, cluster_points, find_typical_items
from recpipe.cluster.settings import ClusterSettings
from recpipe.core.dataset import Dataset, IdMap, ItemAttribute
from recpipe.core.events import Events
from recpipe.core.graph import Graph
from recpipe.core.query import NO_ITEM
from recpipe.core.scorer import EmbeddingScorer, Scorer
from recpipe.evaluation.collapse import compute_score_swap_overlap
from recpipe.evaluation.holdout import Holdout
from recpipe.evaluation.sampled import SampledTest
from recpipe.evaluation.smoothing import compute_cosine_moments
from recpipe.evaluation.summary import summarise_lists, summarise_ratings
from recpipe.evaluation.validation import Validation
from recpipe.impute.knn import estimate_ratings, impute_ratings
from recpipe.impute.settings import ImputeSettings
from recpipe.kernels.runtime import seed_torch
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.spectrum import compute_spectrum
from recpipe.models.fitting import fit_registered_model
from recpipe.models.registry import DEFAULT_MODEL, MODELS, parse_model_settings
from recpipe.ranking.lists import ItemFilter, recommend_items
from recpipe.ranking.similar import find_similar_items
from recpipe.ranking.top_k import CategoryCap, RankedLists
from recpipe.ranking.visitors import recommend_to_visitor, resolve_visitor_model
from recpipe.training.context import FitContext, FitResult
from recpipe.training.settings import SHARED_SPECTRUM, ModelSettings, TrainingSettings

K, CATEGORY_COUNT, CATEGORY_LIMIT = 20, 12, 2
LIKE_THRESHOLD, DAY_MICROSECONDS = 3.5, 86_400e6
WARM_UP_SIZE, WARM_UP_EPOCHS = "tiny", 2
# Settings that select code which no model runs by default.
VARIANTS: dict[str, dict[str, Any]] = {
    "lightgcn, BPR": {"name": "lightgcn", "loss": "bpr"},
    "lr-gccf, non-linear": {"name": "lr-gccf", "nonlinear": True},
    "gde, attention": {"name": "gde", "features": "both", "weighting": "attention", "loss": "adaptive"},
    "lgcf, emb": {"name": "lgcf", "variant": "emb"},
    "popular, strongest": {"name": "popular", "strongest": True},
}


class Measurement(NamedTuple):
    metric: str
    value: float
    fit_seconds: float | None
    rank_seconds: float | None


class Split(NamedTuple):
    """A synthetic log, split by time into 80% train, 10% validation and 10% test events."""

    dataset: Dataset
    valid: Graph
    test: Graph


class Case(NamedTuple):
    measure: Callable[[Split], Measurement]
    is_trained: bool = False  # by gradient descent; only these cases run at the larger size


def build_graph(shape: tuple[int, int], events: Events) -> Graph:
    """Return one edge per pair, with the rating and the age of the pair's last event."""
    keys, edge_indices = (events.rows * shape[1] + events.items).unique(return_inverse=True)
    event_indices = torch.arange(len(events), device=keys.device)
    last_event = torch.zeros_like(keys).scatter_reduce_(0, edge_indices, event_indices, "amax")
    ages = ((events.timestamps.max() - events.timestamps[last_event]) / DAY_MICROSECONDS).float()
    values = events.amounts[last_event], events.ratings[last_event], events.is_positive[last_event]
    return Graph(*shape, keys // shape[1], keys % shape[1], *values, ages)


@cache
def build_split(size: str, device: str) -> Split:
    shape, log = SIZES[size][:2], generate_events(SIZES[size])
    order = log["user"].argsort(kind="stable")
    users, items, ratings, seconds = (torch.from_numpy(column[order]).to(device) for column in log.values())
    matrix, timestamps = SparseMatrix.from_coordinates(users, items, None, shape), seconds * 10**6
    events = Events.from_matrix(matrix, None)
    is_positive = ratings >= LIKE_THRESHOLD
    events = replace(
        events, timestamps=timestamps, ratings=ratings.float(), is_positive=is_positive, is_target=is_positive
    )
    valid_start, test_start = (int(cutoff) * 10**6 for cutoff in np.quantile(log["timestamp"], (0.8, 0.9)))
    masks = timestamps < valid_start, (timestamps >= valid_start) & (timestamps < test_start), timestamps >= test_start
    train, valid, test = map(events.filter_events, masks)
    derive_graph = partial(build_graph, shape)
    category_names = IdMap(np.array([f"category{index:02}" for index in range(CATEGORY_COUNT)]))
    category = ItemAttribute(category_names, torch.arange(shape[1], device=device) % CATEGORY_COUNT)
    dataset = replace(
        Dataset.from_graph(derive_graph(train)),
        events=train,
        item_features={"category": category, "title": category._replace(kind="text")},
        end_time=valid_start,
        derive_graph=derive_graph,
    )
    return Split(dataset, derive_graph(valid), derive_graph(test))


def time_call[R](split: Split, function: Callable[[], R]) -> tuple[R, float]:
    """Return the result and the wall seconds, including the work that is still queued on the device."""
    synchronise = torch.get_device_module(split.test.device).synchronize
    synchronise()
    start_time = time.perf_counter()
    result = function()
    synchronise()
    return result, time.perf_counter() - start_time


def select_dataset(split: Split, settings: ModelSettings, task: Task) -> Dataset:
    """Return the dataset with only the parts that `settings` declare, as the pipeline loads it."""
    dataset = split.dataset if settings.uses_item_features else replace(split.dataset, item_features={})
    return dataset if settings.requires_events(task) else replace(dataset, events=None, end_time=None)


def fit_model(split: Split, settings: ModelSettings, task: Task) -> tuple[FitResult, FitContext, float]:
    """Fit with validation. The seconds include the spectrum and exclude the dependencies."""
    if split.test.shape == SIZES[WARM_UP_SIZE][:2] and isinstance(settings, TrainingSettings):
        settings = settings.model_copy(update={"epochs": WARM_UP_EPOCHS})
    dataset, spec = select_dataset(split, settings, task), settings.get_spectrum_spec(task)
    dependencies = [fit_model(split, dependency, task)[0].scorer for dependency in settings.get_dependencies(task)]
    spectrum, spectrum_seconds = time_call(
        split, lambda: compute_spectrum(dataset.graph.positive_matrix, *spec) if spec else None
    )
    context = FitContext(task, Validation.from_dataset(dataset, split.valid), {}, spectrum, dependencies=dependencies)
    result, seconds = time_call(split, lambda: fit_registered_model(settings, dataset, context))
    return result, context, spectrum_seconds + seconds


def rank_all_users(
    split: Split, scorer: Scorer, dataset: Dataset, cap: CategoryCap | None
) -> tuple[RankedLists, float]:
    users, item_filter = (
        torch.arange(len(dataset.users), device=split.test.device),
        ItemFilter(dataset.eligible_mask, cap),
    )
    return time_call(split, lambda: recommend_items(scorer, dataset, users, K, dataset.seen_matrix, item_filter))


def measure_scorer(split: Split, scorer: Scorer, dataset: Dataset, task: Task, fit_seconds: float) -> Measurement:
    _, rank_seconds = rank_all_users(split, scorer, dataset, None)
    history, item_filter = dataset.popularity.topk(3).indices, ItemFilter(dataset.eligible_mask)
    items, *_ = recommend_to_visitor(resolve_visitor_model(scorer, dataset), dataset, history, K, True, item_filter)
    if len(items) != K:
        raise AssertionError(f"A visitor's list has {len(items)} items; expected {K}.")
    test = Validation.from_dataset(dataset, split.test, size=len(dataset.users))
    if task == "rating":
        return Measurement("RMSE", test.compute_rmse(scorer), fit_seconds, rank_seconds)
    return Measurement("NDCG", test.compute_ndcg(scorer), fit_seconds, rank_seconds)


def measure_model(settings: ModelSettings, task: Task, split: Split) -> Measurement:
    result, _, seconds = fit_model(split, settings, task)
    return measure_scorer(split, result.scorer, select_dataset(split, settings, task), task, seconds)


def measure_galore(split: Split) -> Measurement:
    """The fit seconds are those of the plan and the second stage."""
    model, settings = parse_model_settings("lightgcn"), AugmentSettings(method="galore")
    first_stage, context, _ = fit_model(split, model, "ranking")
    dataset, embeddings = select_dataset(split, model, "ranking"), first_stage.scorer.get_embeddings()
    assert embeddings
    plan, plan_seconds = time_call(split, lambda: plan_augmentation(dataset.graph, embeddings[1], settings))
    result, seconds = time_call(split, lambda: fine_tune_galore(model, first_stage, plan, settings, dataset, context))
    return measure_scorer(split, result.fit.scorer, dataset, "ranking", plan_seconds + seconds)


def measure_clustering(split: Split) -> Measurement:
    graph = split.dataset.graph
    points = compute_spectrum(graph.positive_matrix, *SHARED_SPECTRUM).get_embeddings(SHARED_SPECTRUM.rank)
    sides = points.split(graph.shape)
    clusterings, seconds = time_call(split, lambda: [cluster_points(side, ClusterSettings()) for side in sides])
    segments = Segments(*(clustering.labels for clustering in clusterings))
    # The other functions of the cluster stage must run on the device too; they are not timed.
    find_typical_items(graph, segments)
    assign_new_nodes(segments.users.masked_fill(segments.users == 1, NO_ITEM), graph.active_edges)
    baseline = fit_model(split, parse_model_settings("bias"), "rating")[0].scorer
    fit_correction(baseline, split.dataset, segments, split.valid.rated)
    centres = torch.cat([clustering.centres[clustering.labels] for clustering in clusterings])
    return Measurement("squared distance", float((points - centres).square().sum(1).mean()), seconds, None)


def measure_imputation(split: Split) -> Measurement:
    graph, settings, test = split.dataset.graph, ImputeSettings(method="knn"), split.test.rated
    _, seconds = time_call(split, lambda: impute_ratings(graph, settings))
    errors = estimate_ratings(graph, test.users, test.items, settings.neighbours) - test.values
    return Measurement("RMSE", float(errors.square().mean().sqrt()), seconds, None)


def build_random_scorer(graph: Graph) -> EmbeddingScorer:
    """The vectors are drawn on the CPU, so that they are equal on every device."""
    return EmbeddingScorer(*(normalize(torch.randn(count, 64)).to(graph.device) for count in graph.shape))


def measure_similar_items(split: Split) -> Measurement:
    dataset, scorer = Dataset.from_graph(split.dataset.graph), build_random_scorer(split.dataset.graph)
    lists, seconds = time_call(split, lambda: find_similar_items(scorer, dataset, K, dataset.eligible_mask))
    return Measurement("mean score", float(lists.scores[lists.items != NO_ITEM].mean()), None, seconds)


def measure_capped_top_k(split: Split) -> Measurement:
    dataset, categories = Dataset.from_graph(split.dataset.graph), split.dataset.item_features["category"].codes + 1
    cap = CategoryCap(categories, CATEGORY_LIMIT)
    lists, seconds = rank_all_users(split, build_random_scorer(dataset.graph), dataset, cap)
    if (largest_count := int(torch.nn.functional.one_hot(categories[lists.items]).sum(1).max())) > CATEGORY_LIMIT:
        raise AssertionError(f"A list has {largest_count} items of one category; the limit is {CATEGORY_LIMIT}.")
    return Measurement("mean score", float(lists.scores.mean()), None, seconds)


def measure_evaluation(split: Split) -> Measurement:
    """Run the evaluate stage's metrics on random vectors. The value is the mean of all the metrics."""
    dataset, scorer = Dataset.from_graph(split.dataset.graph), build_random_scorer(split.dataset.graph)
    holdout = Holdout.from_dataset(dataset, split.test, True, split.valid)
    users, ratings = holdout.get_test_users(), split.test.rated
    lists, seconds = time_call(split, lambda: recommend_items(scorer, dataset, users, K, holdout.seen))
    sampled_test = SampledTest.from_holdout(
        users, holdout.truth, [dataset.graph, split.test], dataset.eligible_mask, 99
    )
    predictions = LIKE_THRESHOLD + scorer.score_pairs(dataset.build_query(ratings.users), ratings.items)
    estimates = (
        summarise_lists(lists.items, users, holdout.truth, dataset, [K])
        | sampled_test.summarise_ranks(scorer, dataset, [K])
        | summarise_ratings(predictions, ratings, LIKE_THRESHOLD)
    )
    values = [estimate.value for estimate in estimates.values()]
    values += [
        compute_score_swap_overlap(scorer, dataset, holdout.seen) or 0,
        *compute_cosine_moments(scorer.item_vectors),
    ]
    return Measurement("mean score", sum(values) / len(values), None, seconds)


def list_cases() -> dict[str, Case]:
    """`DEFAULT_MODEL` has no case: it is a search over the other models, which the pipeline runs."""
    cases = {}
    for name in filter(DEFAULT_MODEL.__ne__, MODELS):
        settings = parse_model_settings(name)
        for task in MODELS[name].tasks:
            is_trained = "epochs" in type(settings).model_fields
            cases[f"{name}, {task}"] = Case(partial(measure_model, settings, task), is_trained)
    for label, values in VARIANTS.items():
        cases[label] = Case(partial(measure_model, parse_model_settings(values), "ranking"))
    return cases | {
        "GALORE": Case(measure_galore, is_trained=True),
        "clustering": Case(measure_clustering),
        "imputation": Case(measure_imputation),
        "evaluation metrics": Case(measure_evaluation),
        "similar items": Case(measure_similar_items),
        "top-K with a category cap": Case(measure_capped_top_k),
    }


def run_case(label: str, size: str, device: str) -> Measurement:
    """Run the case on `WARM_UP_SIZE` first, so that imports, compilation and device start-up are not timed."""
    for current_size in dict.fromkeys((WARM_UP_SIZE, size)):
        with seed_torch(0):
            measurement = list_cases()[label].measure(build_split(current_size, device))
    return measurement
