"""Imputation against scikit-learn's KNNImputer on every missing cell of ml-100k-u1, then on a large, sparse log."""

import gzip
import time
from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.impute import KNNImputer
from sklearn.metrics.pairwise import nan_euclidean_distances

from benchmarks.support.datasets import PAIR, get_data_directory, get_dataset_path
from benchmarks.support.output import print_table
from benchmarks.support.ratings import build_rating_graph, build_rating_matrix, impute_all_cells
from recpipe.impute.knn import estimate_ratings, impute_ratings
from recpipe.impute.settings import ImputeSettings


def find_tied_cells(matrix: np.ndarray, k: int) -> np.ndarray:
    """Return a mask of the cells whose neighbours `k` and `k` + 1 are equidistant, so that either is correct."""
    distances, ties = nan_euclidean_distances(matrix), np.zeros(matrix.shape, dtype=bool)
    for item, raters in enumerate(~np.isnan(matrix.T)):
        if raters.sum() > k:
            nearest = np.sort(distances[:, raters], axis=1)
            ties[:, item] = np.isclose(nearest[:, k - 1], nearest[:, k], rtol=1e-9, atol=1e-5)
    return ties


def compare_with_sklearn() -> Iterator[tuple[object, ...]]:
    _, graph = build_rating_graph(pl.read_parquet(get_dataset_path("ml-100k-u1")))
    matrix = build_rating_matrix(graph)
    estimate_ratings(graph, graph.users[:1], graph.items[:1], 1)  # loads the compiled loop
    for k in (2, 5, ImputeSettings().neighbours):
        start_time = time.perf_counter()
        expected = KNNImputer(n_neighbors=k).fit_transform(matrix)
        split_time = time.perf_counter()
        actual = impute_all_cells(graph, matrix, k)
        sklearn_seconds, recpipe_seconds = split_time - start_time, time.perf_counter() - split_time
        untied = np.isnan(matrix) & ~find_tied_cells(matrix, k)
        counts = (f"{cells.sum():,}" for cells in (np.isnan(matrix), untied))
        yield (
            k,
            *counts,
            f"{abs(actual - expected)[untied].max():.0e}",
            f"{sklearn_seconds:.2f}",
            f"{recpipe_seconds:.2f}",
            f"{sklearn_seconds / recpipe_seconds:.1f}×",
        )


def measure_movietweetings() -> tuple[object, ...]:
    with gzip.open(get_data_directory() / "raw" / "movietweetings" / "ratings.dat.gz", "rt") as lines:
        log = pl.DataFrame([line.split("::")[:3] for line in lines], schema=[*PAIR, "rating"], orient="row")
    _, graph = build_rating_graph(log)
    start_time = time.perf_counter()
    cells = impute_ratings(graph, ImputeSettings(method="knn"))
    return (
        "movietweetings",
        "{:,} × {:,}".format(*graph.shape),
        f"{len(cells):,}",
        f"{time.perf_counter() - start_time:.2f}",
    )


if __name__ == "__main__":
    header = (
        "Neighbours",
        "Cells",
        "Untied",
        "Largest difference on those",
        "KNNImputer (s)",
        "recpipe (s)",
        "Speed-up",
    )
    print_table(header, compare_with_sklearn())
    print_table(("Data", "Users × items", "Cells added", "recpipe (s)"), [measure_movietweetings()])
