"""Small graphs and logs with hand-checkable results, and helpers that fit models and run the pipeline."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import torch

from recpipe.core.dataset import Dataset, IdMap, ItemAttribute
from recpipe.core.events import Events
from recpipe.core.graph import Graph
from recpipe.core.query import Query
from recpipe.core.scorer import resize_scorer
from recpipe.evaluation.validation import Validation
from recpipe.kernels.runtime import seed_torch
from recpipe.kernels.spectrum import compute_spectrum
from recpipe.models.fitting import fit_registered_model
from recpipe.models.registry import MODELS
from recpipe.training.context import FitContext

TOY = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 1, 0], [0, 1, 0, 1], [1, 0, 0, 0]], dtype=float)


def make_graph(matrix, rated=False):
    """Return a graph of the non-zero cells. With `rated` they are also ratings, positive from 3.5."""
    matrix = torch.as_tensor(np.asarray(matrix), dtype=torch.float32)
    users, items = matrix.nonzero().T.contiguous()
    ratings = matrix[users, items] if rated else torch.full((len(users),), torch.nan)
    return Graph(*matrix.shape, users, items, torch.ones(len(users)), ratings, ~(ratings < 3.5))


def move_graph(graph, device):
    parts = ("users", "items", "weights", "ratings", "is_positive")
    return Graph(*graph.shape, *(getattr(graph, part).to(device) for part in parts))


def to_dense(sparse):
    return sparse.to_dense_transpose().T.double().numpy()


def make_random_matrix(seed, users=40, items=30, density=0.2):
    return (np.random.default_rng(seed).random((users, items)) < density).astype(float)


def normalise_dense(matrix, damping=0):
    def compute_degree_scale(degree):
        return np.where(degree > 0, np.maximum(degree, 1e-9) ** -0.5, 0)

    return (
        compute_degree_scale(matrix.sum(1) + damping)[:, None] * matrix * compute_degree_scale(matrix.sum(0) + damping)
    )


def make_two_cluster_ratings(seed=0, users=120, items=60):
    """Return ratings that are high where user and item have equal parity, with a few low ones elsewhere."""
    rng = np.random.default_rng(seed)
    is_same_cluster = np.arange(users)[:, None] % 2 == np.arange(items) % 2
    chosen = rng.random((users, items)) < np.where(is_same_cluster, 0.5, 0.15)
    return chosen * np.where(
        is_same_cluster, rng.integers(4, 6, is_same_cluster.shape), rng.integers(1, 3, is_same_cluster.shape)
    )


def split_matrix(matrix, share=0.15, seed=1):
    held = np.random.default_rng(seed).random(matrix.shape) < share
    return matrix * ~held, matrix * held


def make_dataset(graph, settings=None, task="ranking"):
    """Return a dataset with the parts that `settings` declare.

    There is one event per edge. An item's category is its index modulo 2, and the catalogue has two new items.
    """
    dataset = Dataset.from_graph(graph)
    if settings and settings.requires_events(task):
        timestamps = torch.arange(len(graph.items), device=graph.device)
        events = Events.from_matrix(graph.seen_matrix, None)
        events = replace(events, timestamps=timestamps, ratings=graph.ratings, is_positive=graph.is_positive)
        dataset = replace(dataset, events=events, end_time=len(events))
    if settings and settings.uses_item_features:
        items = torch.arange(graph.item_count + 2, device=graph.device)
        category = ItemAttribute(IdMap(np.array(["even", "odd"])), items % 2)
        features = {"category": category, "title": category}
        dataset = replace(dataset, items=IdMap(items.cpu().numpy()), item_features=features)
    return dataset


def make_validation(train, valid):
    return Validation.from_dataset(make_dataset(train), valid)


def fit_named_model(name, train, valid=None, task="ranking", hyperparameters=None, seed=0, **values):
    """Fit as the flow does, with validation unless `hyperparameters` are given. `train` and `valid` are graphs."""
    settings = MODELS[name].settings_class(name=name, **values)
    dataset, validation = make_dataset(train, settings, task), None
    if hyperparameters is None:
        valid_graph = valid or train
        item_count = max(valid_graph.item_count, dataset.item_count)
        validation = Validation.from_dataset(dataset, replace(valid_graph, item_count=item_count))
    with seed_torch(seed):
        spec = settings.get_spectrum_spec(task)
        spectrum = compute_spectrum(train.positive_matrix, *spec) if spec else None
        dependencies = [
            resize_scorer(
                fit_named_model(**dependency.model_dump(), train=train, valid=valid, task=task).scorer,
                make_dataset(train, dependency, task).item_count,
                dataset.item_count,
            )
            for dependency in settings.get_dependencies(task)
        ]
        context = FitContext(task, validation, hyperparameters or {}, spectrum, dependencies=dependencies)
        return fit_registered_model(settings, dataset, context)


def make_query(users):
    """Return a query without histories, for scorers that look up user indices."""
    return Query.from_indices(torch.as_tensor(users))


def score_all_users(scorer, data):
    """`data` is a dataset or a graph."""
    dataset = make_dataset(data) if isinstance(data, Graph) else data
    query = dataset.build_query(torch.arange(len(dataset.users), device=dataset.graph.device))
    return scorer.score_items(query).double().cpu().numpy()


def make_log(matrix, rated=False):
    users, items = matrix.nonzero()
    log = pl.DataFrame({"user": [f"u{user:03}" for user in users], "item": [f"i{item:03}" for item in items]})
    return log.with_columns(rating=matrix[users, items].astype(float)) if rated else log


def build_command(*arguments):
    return [sys.executable, "-m", "recpipe", *map(str, arguments)]


def run_cli(*arguments, **options):
    result = subprocess.run(build_command(*arguments), capture_output=True, text=True, check=False, **options)
    result.json = json.loads(result.stdout) if "--json" in arguments else None
    return result


def list_rebuilt_stages(record):
    """Return the stages that were not cache hits."""
    return [(stage.name, stage.phase) for stage in record.stages if stage.artifact and not stage.cached]


def read_stage_table(record, stage, name, phase="evaluate"):
    artifact_directory = next(s.artifact for s in record.stages if (s.name, s.phase) == (stage, phase))
    return pl.read_parquet(f"{artifact_directory}/{name}.parquet", glob=False)
