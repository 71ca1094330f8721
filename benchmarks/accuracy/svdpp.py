"""`sage` against Surprise's SVD++ on ml-100k-u1: test RMSE, and fit time without imports."""

import time
from collections.abc import Iterator
from typing import Any

import polars as pl
import torch

from benchmarks.support.commands import run_peer
from benchmarks.support.datasets import get_dataset_path
from benchmarks.support.output import print_table
from benchmarks.support.ratings import build_rating_graph
from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.evaluation.validation import Validation
from recpipe.kernels.runtime import seed_torch
from recpipe.models.gnn import model
from recpipe.models.gnn.settings import SAGESettings
from recpipe.training.context import FitContext, FitResult


def time_fit(graph: Graph, context: FitContext, **settings: Any) -> tuple[FitResult, float]:
    start_time = time.perf_counter()
    with seed_torch(0):
        result = model.fit_model(SAGESettings(name="sage", **settings), Dataset.from_graph(graph), context)
    return result, time.perf_counter() - start_time


def compare_with_svdpp() -> Iterator[tuple[object, ...]]:
    paths = [get_dataset_path("ml-100k-u1", part) for part in ("train", "test")]
    svdpp = run_peer("surprise_svdpp", *paths).output
    yield "Surprise SVD++", svdpp["rmse"], f"{svdpp['seconds']:.2f}", "1"

    train, test = map(pl.read_parquet, paths)
    ids, graph = build_rating_graph(train)
    test_set = Validation.from_dataset(Dataset.from_graph(graph), build_rating_graph(test, ids)[1])

    def build_row(label: str, result: FitResult, seconds: float) -> tuple[object, ...]:
        return label, test_set.compute_rmse(result.scorer), f"{seconds:.2f}", f"{seconds / svdpp['seconds']:.3f}"

    time_fit(graph, FitContext("rating"), epochs=1)  # torch imports its optimiser on first use
    for epochs in (5, 15):
        yield build_row(f"sage, {epochs} epochs", *time_fit(graph, FitContext("rating"), epochs=epochs))
    yield build_row("sage, defaults", *time_fit(graph, FitContext("rating")))

    shuffled = train.sample(fraction=1, shuffle=True, seed=0)
    subset_ids, subset = build_rating_graph(shuffled.head(train.height * 8 // 10))
    valid = build_rating_graph(shuffled.tail(train.height // 10), subset_ids)[1]
    first_fit, first_seconds = time_fit(
        subset, FitContext("rating", Validation.from_dataset(Dataset.from_graph(subset), valid))
    )
    refit, refit_seconds = time_fit(
        graph, FitContext("rating", selected_hyperparameters=first_fit.selected_hyperparameters)
    )
    yield build_row("sage, defaults, a validated fit and then the refit", refit, first_seconds + refit_seconds)


if __name__ == "__main__":
    print(f"torch threads: {torch.get_num_threads()}; Surprise has one.")
    print_table(("Model", "Test RMSE", "Fit (s)", "Share of SVD++'s time"), compare_with_svdpp())
