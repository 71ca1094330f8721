"""Genetic k-means against scikit-learn's in equal time, on Gowalla: `python -m benchmarks.performance.clustering`."""

import time
from pathlib import Path

import numpy as np
import polars as pl
import torch

from benchmarks.support.commands import run_peer, run_pipeline, sum_stage_seconds
from benchmarks.support.datasets import get_dataset_path, make_temporary_directory
from benchmarks.support.output import print_table
from recpipe.cluster.segments import cluster_points
from recpipe.cluster.settings import ClusterSettings
from recpipe.kernels.runtime import seed_torch

SEEDS = range(5)


def compare_with_sklearn(embeddings, side):
    points = torch.nn.functional.normalize(embeddings.filter(side=side)["vector"].to_torch())
    settings, squared_errors, seconds = ClusterSettings(), [], []
    cluster_points(points[:500], settings)  # warm-up, which loads the libraries
    for seed in SEEDS:
        with seed_torch(seed):
            start_time = time.perf_counter()
            clustering = cluster_points(points, settings)
            seconds.append(time.perf_counter() - start_time)
        squared_errors.append(float((points - clustering.centres[clustering.labels]).double().square().sum()))
    np.save(path := make_temporary_directory() / "points.npy", points.numpy())
    sklearn_results = pl.DataFrame(run_peer("sklearn_kmeans", path, settings.clusters, *seconds).output)
    relative_differences, means = (
        np.array(squared_errors) / sklearn_results["sse"].to_numpy() - 1,
        sklearn_results.mean().row(0, named=True),
    )
    return (
        side,
        f"{np.mean(squared_errors):,.0f} in {np.mean(seconds):.2f} s",
        "{sse:,.0f} in {seconds:.2f} s ({restarts:.0f} restarts)".format(**means),
        f"{relative_differences.mean():+.2%} ({relative_differences.min():+.2%} to {relative_differences.max():+.2%})",
    )


if __name__ == "__main__":
    result = run_pipeline(get_dataset_path("gowalla"), "lightgcn")
    vectors = pl.read_parquet(Path(result.output["release"], "model", "train", "embeddings.parquet"))
    vectors = vectors.with_columns(pl.col("vector").list.to_array(len(vectors["vector"][0])))
    print_table(
        ["Side", "Genetic", "scikit-learn", "Difference"],
        (compare_with_sklearn(vectors, side) for side in ("user", "item")),
    )
    cluster_seconds = sum(sum_stage_seconds(result.output, phase, "cluster") for phase in ("evaluate", "refit"))
    share = cluster_seconds / result.seconds
    print(f"\nThe cluster stages took {cluster_seconds:.1f} s of a {result.seconds:.0f} s run ({share:.1%}).")
