"""LGCF's variants on sparse data, in full ranking: `python -m benchmarks.papers.lgcf_quality`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

import recpipe
from benchmarks.support.commands import read_recommendations
from benchmarks.support.datasets import get_dataset_path, make_temporary_directory, read_pairs
from benchmarks.support.output import print_table
from benchmarks.support.scoring import compute_user_recalls

DATASET_NAME, K, MAX_SPARSE_EVENTS = "yelp-sparse", 20, 3
BASE_SETTINGS = {"cluster.method": "none", "export": {"k": K, "similar": 0}, "evaluate": {"k": K, "max_users": 1000}}
MODELS: dict[str, tuple[str, dict[str, object]]] = {
    "`lightgcn`": ("lightgcn", {}),
    "`popular`": ("popular", {}),
    "`plain`": ("lgcf", {"variant": "plain"}),
    "`emb`": ("lgcf", {"variant": "emb"}),
    "`ens`": ("lgcf", {}),
    "`ens`, `degrees=false`": ("lgcf", {"degrees": False}),
    "`ens`, `steps=1`": ("lgcf", {"steps": 1}),
}


def compare_with_baseline(recalls: np.ndarray, baseline: np.ndarray) -> tuple[float, str]:
    """Return the mean of `recalls`, and its relative change from `baseline` with a paired 95% interval."""
    change, error = (
        (recalls - baseline).mean() / baseline.mean(),
        1.96 * (recalls - baseline).std() / len(recalls) ** 0.5 / baseline.mean(),
    )
    return float(recalls.mean()), f"{change:+.1%} ± {error:.1%}" if error else ""


def measure_variants() -> Iterator[tuple[object, ...]]:
    train, test = (read_pairs(get_dataset_path(DATASET_NAME, part)) for part in ("train", "test"))
    workspace, baseline = make_temporary_directory(), None
    sparse_users = train.group_by("user").len().filter(pl.col("len") <= MAX_SPARSE_EVENTS)["user"]
    for label, (model, settings) in MODELS.items():
        settings = BASE_SETTINGS | {"model": settings}
        record = recpipe.run(
            get_dataset_path(DATASET_NAME), model=model, settings=settings, workspace=workspace, publish=False
        )
        user_recalls = compute_user_recalls(read_recommendations(record.release), test, K)
        recalls, is_sparse = (
            user_recalls["recall"].to_numpy(),
            user_recalls["user"].is_in(sparse_users.implode()).to_numpy(),
        )
        baseline = recalls if baseline is None else baseline
        yield (
            label,
            *compare_with_baseline(recalls, baseline),
            *compare_with_baseline(recalls[is_sparse], baseline[is_sparse]),
        )


if __name__ == "__main__":
    print_table(
        ["Model", f"Recall@{K}", "Change", f"Users with 1–{MAX_SPARSE_EVENTS} events", "Change"], measure_variants()
    )
