"""`lightgcn` and `spectral` against implicit's ALS and RecBole's LightGCN.

`python -m benchmarks.performance.speed [DATASET]`
"""

import sys
import timeit
from pathlib import Path

import polars as pl
import torch

from benchmarks.support.commands import read_recommendations, run_peer, run_pipeline, sum_stage_seconds
from benchmarks.support.datasets import get_dataset_path, make_temporary_directory
from benchmarks.support.output import print_table
from benchmarks.support.scoring import score_lists
from recpipe.release.recommender import Recommender
from recpipe.store.artifact import Artifact

TARGET_RECALL = 0.170  # Recall@20 on Gowalla
TOP_20 = ("export.k=20", "export.similar=0")
FIT_STAGES = ("graph", "train")  # the graph stage includes the spectrum


def score_peer(script, name, argument):
    lists = make_temporary_directory() / "lists.parquet"
    times = run_peer(script, get_dataset_path(name), argument, lists).output
    return times, score_lists(pl.read_parquet(lists), get_dataset_path(name, "test"))["recall"]


def score_pipeline(name, model, *settings):
    record = run_pipeline(get_dataset_path(name), model, *TOP_20, *settings).output
    return record, score_lists(read_recommendations(record["release"]), get_dataset_path(name, "test"))["recall"]


def compare_spectral_with_als(name, als, als_recall):
    record, recall = score_pipeline(name, "spectral", "model.effort=quick")
    recpipe_seconds, implicit_seconds = sum_stage_seconds(record, "refit"), als["fit"] + als["recommend"]
    yield "implicit ALS, 512 factors: fit and `recommend`", als_recall, f"{implicit_seconds:.1f} s", "1"
    yield (
        "`spectral`, quick: refit and export",
        recall,
        f"{recpipe_seconds:.1f} s",
        f"{recpipe_seconds / implicit_seconds:.2f}",
    )


def compare_training_with_peers(name, als, als_recall):
    def build_row(label, recall, seconds):
        return label, recall, f"{seconds:.1f} s", f"{seconds / als['fit']:.2f}"

    yield build_row("implicit ALS, 512 factors", als_recall, als["fit"])
    for epochs in (8, 12, 20, 40):
        record, recall = score_pipeline(name, "lightgcn", f"model.epochs={epochs}")
        if recall >= TARGET_RECALL:
            break
    refit, total_seconds = (
        sum_stage_seconds(record, "refit", *FIT_STAGES),
        sum(sum_stage_seconds(record, phase, *FIT_STAGES) for phase in ("evaluate", "refit")),
    )
    yield build_row(f"`lightgcn`, {epochs} epochs: refit", recall, refit)
    yield build_row("the same, with the first fit and its hyperparameter search", recall, total_seconds)
    recbole, recbole_recall = score_peer("recbole_lightgcn", name, 10 * total_seconds)
    yield build_row(
        f"RecBole LightGCN, ten times that ({recbole['epochs']:.1f} epochs)", recbole_recall, recbole["fit"]
    )
    default_record, recall = score_pipeline(name, "lightgcn")
    yield build_row("`lightgcn`, defaults: refit", recall, sum_stage_seconds(default_record, "refit", *FIT_STAGES))
    compare_ranking_with_implicit(name, default_record)


def compare_ranking_with_implicit(name, record):
    release = Artifact.from_path(Path(record["release"]))
    assert release
    model = Recommender.from_release(release, torch.device("cpu"))
    all_users = torch.arange(model.graph.user_count)
    ranking = min(
        timeit.repeat(lambda: model.recommend_items(all_users, 20, model.graph.seen_matrix), number=1, repeat=2)
    )  # the peer also reports the faster of two calls
    implicit_seconds = score_peer("implicit_als", name, 64)[0]["recommend"]
    times = {
        "implicit `recommend`": implicit_seconds,
        "recpipe's ranker": ranking,
        "recpipe's export stage, which also loads and writes": sum_stage_seconds(record, "refit", "export"),
    }
    rows = [(label, f"{seconds:.2f} s", f"{implicit_seconds / seconds:.1f}×") for label, seconds in times.items()]
    print_table(["Top 20 for all users, width 64", "Time", "Speed"], rows)


if __name__ == "__main__":
    dataset_name = sys.argv[1] if len(sys.argv) > 1 else "gowalla"
    baseline = score_peer("implicit_als", dataset_name, 512)
    print_table([dataset_name, "Recall@20", "Time", "Of ALS's"], compare_spectral_with_als(dataset_name, *baseline))
    if dataset_name == "gowalla":
        print_table(["Fit", "Recall@20", "Time", "Of ALS's"], compare_training_with_peers(dataset_name, *baseline))
