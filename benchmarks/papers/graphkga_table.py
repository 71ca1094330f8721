"""The GraphKGA paper's table on MovieLens 100K, on real ratings and under the protocol that we infer it used.

`python -m benchmarks.papers.graphkga_table [PART...]`, with the parts real, paper, gains, scale, ranking.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from sklearn import metrics

from benchmarks.support.commands import read_recommendations, run_cli, run_pipeline
from benchmarks.support.datasets import PAIR, get_dataset_path, make_temporary_directory
from benchmarks.support.output import print_table, save_chart
from benchmarks.support.ratings import build_rating_graph, build_rating_matrix, impute_all_cells
from benchmarks.support.scoring import score_lists

NETWORKS = ("sage", "gcn", "gat", "gin")
RANDOM = "split.method=random"
NO_IMPUTING, NO_CLUSTERS = "impute.method=none", "cluster.method=none"
# A row's label, its model and its settings. GraphKGA is `sage` with the default stages around it.
MODELS: list[tuple[str, str, tuple[str, ...]]] = [
    (name, name, (NO_IMPUTING, NO_CLUSTERS)) for name in ("bias", "user-knn", "item-knn", *NETWORKS)
]
MODELS.append(("GraphKGA", "sage", ()))
METRICS = ("rmse", "mae", "auc", "precision", "recall", "f1")
HEADER = ("Model", "RMSE", "MAE", "AUC", "Precision", "Recall", "F1")
PUBLISHED = {"sage": 0.6459, "gcn": 1.0138, "gat": 1.0150, "gin": 1.0237, "GraphKGA": 0.6364}
LIKE_THRESHOLD = 3.5


def score_on_test(name: str, model: str, *settings: str, workspace: Path) -> tuple[dict[str, Any], list[float]]:
    """Run on a dataset's train file, and score the release's predictions of its test file with scikit-learn."""
    record = run_pipeline(get_dataset_path(name), model, RANDOM, *settings, workspace=workspace)
    test, output = get_dataset_path(name, "test"), make_temporary_directory() / "scores.parquet"
    run_cli("predict", test, "--output", output, "--workspace", workspace)
    scored = pl.read_parquet(test).cast(dict.fromkeys(PAIR, pl.String)).join(pl.read_parquet(output), on=PAIR)
    actual, predicted = scored["rating"], scored["score"]
    return record.output, [
        metrics.root_mean_squared_error(actual, predicted),
        metrics.mean_absolute_error(actual, predicted),
        metrics.roc_auc_score(actual >= LIKE_THRESHOLD, predicted),
        *metrics.precision_recall_fscore_support(
            actual >= LIKE_THRESHOLD, predicted >= LIKE_THRESHOLD, average="binary"
        )[:3],
    ]


def read_history(record: dict[str, Any]) -> pl.DataFrame:
    """Return the model's training history. The baseline, which the stage also fits, has none."""
    train_artifacts = [
        stage["artifact"] for stage in record["stages"] if (stage["name"], stage["phase"]) == ("train", "evaluate")
    ]
    return pl.concat(
        pl.read_parquet(file) for directory in train_artifacts for file in Path(directory).glob("history.parquet")
    )


def plot_histories(histories: dict[str, pl.DataFrame]) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for name, steps in histories.items():
        checks = steps.drop_nulls("validation")
        left.plot(steps["epoch"], steps["loss"].sqrt(), label=name)
        right.plot(checks["epoch"], checks["validation"], marker=".")
    left.set(title="Training, on hidden edges", xlabel="Epoch", ylabel="RMSE")
    right.set(title="Validation, of the average so far", xlabel="Epoch")
    left.legend(frameon=False)
    save_chart(figure, "gnn-loss")


def measure_real_ratings() -> None:
    workspace, histories = make_temporary_directory(), {}

    def iter_rows() -> Iterator[tuple[object, ...]]:
        for label, model, settings in MODELS:
            record, scores = score_on_test("ml-100k-u1", model, *settings, workspace=workspace)
            if label in NETWORKS:
                histories[label] = read_history(record)
            yield label, *scores

    print("\nReal held-out ratings of ml-100k-u1.")
    print_table(HEADER, iter_rows())
    plot_histories(histories)


def measure_paper_protocol() -> None:
    """With 16 times the rows, ten epochs are enough."""
    _, graph = build_rating_graph(pl.read_parquet([get_dataset_path("ml-100k-u1", part) for part in ("train", "test")]))
    imputed_matrix, log, workspace = (
        impute_all_cells(graph, build_rating_matrix(graph), k=2),
        make_temporary_directory() / "filled.parquet",
        make_temporary_directory(),
    )
    users, items = np.indices(imputed_matrix.shape).reshape(2, -1)
    pl.DataFrame({"user": users, "item": items, "rating": imputed_matrix.ravel()}).write_parquet(log)

    def iter_rows() -> Iterator[tuple[object, ...]]:
        for label, model, settings in MODELS:
            run_settings = [
                RANDOM,
                "split.test=0.2",
                "split.valid=0.02",
                *settings,
                *["model.epochs=10"] * (model in NETWORKS),
            ]
            record = run_pipeline(log, model, *run_settings, workspace=workspace, until="evaluate").output
            yield label, *(record["metrics"][metric] for metric in METRICS), PUBLISHED.get(label, "")

    print("\nThe paper's inferred protocol: every cell imputed first, then a fifth held out. NOT real accuracy.")
    print_table((*HEADER, "Published RMSE"), iter_rows())


def measure_stage_gains() -> None:
    variants = {"sage alone": (NO_IMPUTING, NO_CLUSTERS), "+ imputation": (NO_CLUSTERS,), "+ cluster correction": ()}
    workspace = make_temporary_directory()

    def iter_rows() -> Iterator[tuple[object, ...]]:
        for label, settings in variants.items():
            runs = [
                score_on_test("ml-100k-u1", "sage", f"seed={seed}", *settings, workspace=workspace) for seed in range(3)
            ]
            errors = [scores[0] for _, scores in runs]
            yield label, *errors, mean(errors)

    print("\nWhat each stage gains: test RMSE on ml-100k-u1.")
    print_table(("Pipeline", "Seed 0", "Seed 1", "Seed 2", "Mean"), iter_rows())


def measure_ml_1m() -> None:
    print("\nReal held-out ratings of ml-1m.")
    print_table(
        HEADER,
        (
            (model, *score_on_test("ml-1m", model, workspace=make_temporary_directory())[1])
            for model in ("bias", "sage")
        ),
    )


def measure_ranking() -> None:
    workspace, log = make_temporary_directory(), get_dataset_path("douban-book")

    def iter_rows() -> Iterator[tuple[object, ...]]:
        for model in ("popular", *NETWORKS):
            record = run_pipeline(log, model, RANDOM, workspace=workspace).output
            scores = score_lists(read_recommendations(record["release"]), get_dataset_path("douban-book", "test"))
            yield model, scores["recall"], scores["ndcg"]

    print("\nRanking douban-book, which has no ratings.")
    print_table(("Model", "Recall@20", "NDCG@20"), iter_rows())


if __name__ == "__main__":
    parts = {
        "real": measure_real_ratings,
        "paper": measure_paper_protocol,
        "gains": measure_stage_gains,
        "scale": measure_ml_1m,
        "ranking": measure_ranking,
    }
    for part_name in sys.argv[1:] or parts:
        parts[part_name]()
