"""The default model.

`python -m benchmarks.accuracy.auto gowalla|retail|ratings|first-run`, or with `als DATASET` or `lists DATASET`.
"""

import sys
from collections.abc import Callable
from datetime import datetime
from functools import partial

import polars as pl

from benchmarks.support.commands import read_recommendations, run_cli, run_peer, run_pipeline
from benchmarks.support.datasets import (
    PAIR,
    extract_retail_days,
    get_data_directory,
    get_dataset_path,
    make_temporary_directory,
)
from benchmarks.support.output import print_table
from benchmarks.support.scoring import compute_mean_recall, score_lists

CUTOFF = datetime(2011, 11, 10)


def measure_lists(name, models=("auto",)):
    def build_row(model):
        result = run_pipeline(get_dataset_path(name), model)
        scores = score_lists(read_recommendations(result.output["release"]), get_dataset_path(name, "test"))
        winner = result.output["search"].get("winner", model)
        return winner, scores["recall"], scores["ndcg"], f"{result.seconds:.0f} s", f"{result.peak_gib:.1f} GiB"

    print_table([name, "Recall@20", "NDCG@20", "Whole run", "Peak memory"], map(build_row, models))


def search_als_grid(name):
    """The rows are sorted by test recall, so the first is an optimistic estimate."""
    grid = run_peer("implicit_grid", get_dataset_path(name), make_temporary_directory()).output
    scores = {point: score_lists(pl.read_parquet(path), get_dataset_path(name, "test")) for point, path in grid.items()}
    rows = sorted(((point, score["recall"], score["ndcg"]) for point, score in scores.items()), key=lambda row: -row[1])
    print_table([f"implicit ALS on {name}", "Recall@20", "NDCG@20"], rows)


def measure_retail(*settings):
    """Train on the daily files before `CUTOFF`; test on the later new pairs of known customers and items."""
    days = extract_retail_days()
    purchases = pl.read_csv(days / "*.csv", infer_schema=False).filter(pl.col("Quantity").cast(int) > 0)
    purchases = purchases.select(
        user=pl.col("CustomerID").str.strip_suffix(".0"), item="StockCode", is_late=pl.col("InvoiceDate") >= str(CUTOFF)
    ).drop_nulls()
    train_pairs, later_pairs = (purchases.filter(is_late=is_late).select(PAIR).unique() for is_late in (False, True))
    truth = (
        later_pairs.join(train_pairs, PAIR, "anti").join(train_pairs, "user", "semi").join(train_pairs, "item", "semi")
    )
    for path in days.iterdir():
        if path.stem >= f"{CUTOFF:%Y-%m-%d}":
            path.unlink()

    result = run_pipeline(days, "auto", *settings)
    recall = compute_mean_recall(read_recommendations(result.output["release"]), truth)
    row = (
        result.output["search"]["winner"],
        result.output["choices"].get("half_life_days"),
        recall,
        f"{result.seconds:.0f} s",
    )
    print_table(["Online Retail", "Half-life", "Recall@20", "Whole run"], [row])


def measure_ratings():
    test_path, workspace = get_dataset_path("ml-100k-u1", "test"), make_temporary_directory()
    result = run_pipeline(
        get_dataset_path("ml-100k-u1"), "auto", "task=rating", "split.method=random", workspace=workspace
    )
    run_cli("predict", test_path, "--output", workspace / "scores.parquet", "--workspace", workspace)
    errors = pl.read_parquet(workspace / "scores.parquet")["score"] - pl.read_parquet(test_path)["rating"]
    row = result.output["search"]["winner"], (errors.to_numpy() ** 2).mean() ** 0.5, f"{result.seconds:.0f} s"
    print_table(["ml-100k-u1", "RMSE", "Whole run"], [row])


def measure_first_run():
    log, tiny = get_data_directory() / "raw/ml-100k/u.data.gz", make_temporary_directory() / "tiny.csv"
    rows = pl.read_csv(log, separator="\t", has_header=False, new_columns=["user", "item", "rating", "timestamp"])
    rows.filter(pl.col("user") <= 30, pl.col("item") <= 100).head(200).write_csv(tiny)
    runs = {"ml-100k": run_pipeline(log, "auto"), "200 of its rows": run_pipeline(tiny, "auto")}
    print_table(
        ["Log", "Selected model", "Whole run", "Warnings"],
        (
            (name, result.output["search"]["winner"], f"{result.seconds:.0f} s", result.output["warnings"])
            for name, result in runs.items()
        ),
    )


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {
        "gowalla": partial(measure_lists, "gowalla", ("lightgcn", "auto")),
        "lists": measure_lists,
        "als": search_als_grid,
        "retail": measure_retail,
        "ratings": measure_ratings,
        "first-run": measure_first_run,
    }
    commands[sys.argv[1]](*sys.argv[2:])
