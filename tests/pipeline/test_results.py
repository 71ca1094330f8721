"""What a run measures and publishes, through the Python API."""

import json
import math
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import recpipe
from recpipe.base.errors import DataError, TrainingError, UsageError
from recpipe.data.edges import IdMaps, compute_edge_weights, merge_edges, resolve_like_threshold
from recpipe.data.settings import GraphSettings
from recpipe.release.gate.checks import GateMetrics
from recpipe.release.recommender import Recommender
from recpipe.schemas.stage_results import EvaluateResult
from recpipe.store.artifact import Artifact
from tests.support import make_log, make_two_cluster_ratings, read_stage_table

PAIR = ["user", "item"]


def read_release_table(record, name):
    return pl.read_parquet(Path(record.release, f"{name}.parquet"), glob=False)


def test_metrics_equal_a_reference_computation_on_the_evaluated_lists(run):
    record = run()
    lists, test = read_stage_table(record, "evaluate", "lists"), read_stage_table(record, "split", "test")
    recalls, ndcgs = [], []
    for (user,), positives in test.filter(pl.col("rating") >= 3.5).group_by("user"):
        top_items = lists.filter(user=user).sort("rank")["item"][:10]
        gains = [1 / math.log2(rank + 2) for rank, item in enumerate(top_items) if item in positives["item"]]
        recalls.append(len(gains) / positives.height)
        ndcgs.append(sum(gains) / sum(1 / math.log2(rank + 2) for rank in range(min(10, positives.height))))
    assert [record.metrics["recall@10"], record.metrics["ndcg@10"]] == pytest.approx([np.mean(recalls), np.mean(ndcgs)])
    assert record.intervals["recall@10"][0] > record.baselines["popular"]["recall@10"]
    assert lists.join(
        pl.concat(read_stage_table(record, "split", part) for part in ("train", "valid")), on=PAIR
    ).is_empty()
    assert record.environment["threads"] == torch.get_num_threads() and "torch" in record.environment


def test_a_release_is_self_contained_and_its_tables_are_consistent(run, log, workspace):
    record = run()
    shutil.rmtree(workspace / "artifacts")
    release, lists, events = recpipe.load(workspace), read_release_table(record, "recommendations"), pl.read_csv(log)
    assert json.loads((workspace / "current.json").read_text()) == {"release": record.run_id}
    assert set(lists["user"]) == set(events["user"])
    assert lists.join(events, on=PAIR).is_empty()  # held-out and low-rated rows included
    assert_frame_equal(release.recommend(["u007", "u003"]), pl.concat(lists.filter(user=u) for u in ("u007", "u003")))
    assert_frame_equal(release.predict(lists.select(PAIR)), lists.select(*PAIR, "score"), abs_tol=1e-5)

    vectors = read_release_table(record, "model/train/embeddings")
    user, item = (vectors.filter(side=side)["vector"].to_numpy() for side in PAIR)
    top_entry = lists.row(0, named=True)
    assert user[0] @ item[int(top_entry["item"][1:])] == pytest.approx(top_entry["score"], rel=1e-4)

    fallback_list = release.recommend("nobody", 3)
    positive_counts = (
        events.filter(pl.col("rating") > 3)["item"].value_counts().sort("count", "item", descending=[True, False])
    )
    assert (fallback_list["item"].to_list(), set(fallback_list["source"])) == (
        positive_counts["item"][:3].to_list(),
        {"popularity"},
    )
    assert all(int(other[1:]) % 2 == 0 for other in release.similar("i004", 5)["similar_item"])
    assert (
        read_release_table(record, "segments").select("side", "size").rows() == [("user", 60)] * 2 + [("item", 30)] * 2
    )

    predictions = release.predict(
        pl.DataFrame({"user": ["u001", "nobody", None, "u001"], "item": ["nothing", "i001", "i001", "i001"]})
    )
    assert predictions["user"].to_list() == ["u001", "nobody", None, "u001"] and predictions["score"].is_finite().all()


def test_ids_are_returned_verbatim_and_a_changed_type_raises(run, workspace):
    users = ["007", "7", "0", "9007199254740993", "1", "=1+1", "é [b]", "17850.0", "001", "002", "003"]
    items = ["1", "0", "10", "9000000000", "007", "x,y"]
    events = pl.DataFrame(
        [(u, i) for a, u in enumerate(users) for b, i in enumerate(items) if (a + b) % 3], PAIR, orient="row"
    )
    lists = read_release_table(run(interactions=events, model="popular"), "recommendations")
    assert (set(lists["user"]), set(lists["item"])) == (set(users), set(items))
    release = recpipe.load(workspace)
    assert set(release.recommend("07")["source"]) == {"popularity"}
    with pytest.raises(UsageError, match=r"no user '17850', but there is '17850\.0'"):
        release.recommend(17850)
    with pytest.raises(UsageError, match="Ids are text"):
        release.predict(pl.DataFrame({"user": [2, 3, 17850], "item": [1, 1, 1]}))


@pytest.mark.parametrize("model", ["lightgcn", "sage"])
def test_editing_test_rows_changes_no_imputed_rating_edge_or_weight(model, run, log, tmp_path):
    events = pl.read_csv(log).with_columns(pl.when(pl.int_range(pl.len()) % 17 > 0).then("rating"))
    settings = {"model.epochs": 6, "impute.method": "knn"}
    first = run(settings, events, model=model, until="evaluate")
    test = read_stage_table(first, "split", "test").select(*PAIR, is_test=True)
    edited = events.join(test, on=PAIR, how="left").select(
        *PAIR, rating=pl.when("is_test").then(6 - pl.col("rating")).otherwise("rating")
    )
    second = run(settings, edited, model=model, until="evaluate", workspace=tmp_path / "other")

    def hash_fitted_artifacts(record):
        stages = [
            stage for stage in record.stages if stage.artifact and stage.name in ("impute", "graph", "train", "cluster")
        ]
        return [Artifact.from_path(Path(stage.artifact)).get_content_hash() for stage in stages]

    assert len(hash_fitted_artifacts(first)) >= 4 and hash_fitted_artifacts(first) == hash_fitted_artifacts(second)
    assert first.metrics != second.metrics
    assert read_stage_table(first, "graph", "edges").height == read_stage_table(first, "split", "train").height


@pytest.mark.parametrize(
    "rescale", [lambda r: r * 2.5 - 2.5, lambda r: r - 0.5, lambda r: r * 0 + 3], ids=["0-10", "half", "constant"]
)
def test_the_rating_task_works_on_any_scale(rescale, run, log, workspace):
    events = pl.read_csv(log).with_columns(rescale(pl.col("rating")))
    record = run(interactions=events, model="sage")
    assert record.metrics["rmse"] <= 0.7 * record.baselines["bias"]["rmse"] + 1e-6
    scores = recpipe.load(workspace).predict(
        pl.DataFrame({"user": ["u001", "new", "new"], "item": ["new", "i001", "new"]})
    )
    assert scores["score"].is_between(events["rating"].min(), events["rating"].max()).all()
    assert (
        read_stage_table(record, "impute", "imputed")
        .filter(kind="added")
        .join(read_stage_table(record, "split", "train"), on=PAIR)
        .is_empty()
    )


def test_imputed_ratings_never_count_as_seen(run):
    record = run(
        {"impute.method": "knn", "export.k": 60},
        make_log(make_two_cluster_ratings() * (np.arange(120)[:, None] % 7 + np.arange(60) % 5 < 5), rated=True),
        model="bias",
    )
    added = read_stage_table(record, "impute", "imputed", "refit").filter(kind="added")
    positives = added.join(read_release_table(record, "fallback"), on="item", how="semi")
    assert (
        positives.height
        and positives.join(read_release_table(record, "recommendations"), on=PAIR, how="anti").is_empty()
    )


def test_a_dated_log_reports_cold_users_separately_and_refits_on_them(run):
    start = datetime(2024, 1, 1, tzinfo=UTC)
    events = make_log(make_two_cluster_ratings() > 3).sample(fraction=1, shuffle=True, seed=0)
    late_events = pl.DataFrame({"user": ["new", "new", "u001"], "item": ["i001", "fresh", "fresh"]})
    events = pl.concat([events, late_events]).with_columns(
        timestamp=start + pl.int_range(pl.len()) * timedelta(hours=1)
    )
    record = run({"split.method": "time"}, events)
    counts = Artifact.from_path(Path(record.artifacts["evaluate"])).get_result(EvaluateResult).counts
    assert (counts["cold_users"], counts["cold_items"]) == (1, 1) and "cold_recall@20" in record.metrics
    assert "fresh" not in read_stage_table(record, "evaluate", "lists")["item"]
    assert set(read_release_table(record, "recommendations").filter(user="new")["source"]) == {"model"}
    before, after = (read_stage_table(record, "cluster", "assignments", phase) for phase in ("evaluate", "refit"))
    assert before.join(after, on=before.columns).height == before.height == after.height - 2


def test_export_settings_control_seen_items_list_length_and_similar_items(run, log):
    record = run({"export": {"exclude_seen": False, "similar": 0, "by_cluster": True, "k": 4}})
    lists = read_release_table(record, "recommendations")
    assert lists.height == 120 * 4 and lists.join(pl.read_csv(log), on=PAIR).height
    assert not Path(record.release, "similar_items.parquet").exists()


def test_only_a_finished_publishing_run_switches_the_current_release(run, log, workspace):
    first = run(model="popular")
    unpublished, stopped = run(publish=False), run(until="train")
    assert (unpublished.status, Path(unpublished.release).is_dir()) == ("unpublished", True)
    assert (stopped.status, stopped.release, stopped.stages[-1].name) == ("stopped", None, "train")
    with pytest.raises(TrainingError, match="diverged") as failure:
        run({"model.learning_rate": 1e38, "model.loss": "bpr", "model.epochs": 50})
    assert failure.value.run.status == "failed"
    with pytest.raises(DataError, match="No valid row is left"):
        run(interactions=pl.read_csv(log).with_columns(weight=-1))
    assert recpipe.load(workspace).run_id == first.run_id


def test_a_damaged_release_is_reported_and_replaced_by_the_next_run(run, workspace):
    first = run(model="popular")
    Path(first.release, "recommendations.parquet").write_bytes(b"PAR1")
    with pytest.raises(UsageError, match="damaged"):
        recpipe.load(workspace).recommend("u001")
    assert run(model="popular").release != first.release
    assert recpipe.load(workspace).recommend("u001").height


def test_loading_a_model_with_another_graph_raises(run):
    artifacts = {
        (stage.name, stage.phase): Artifact.from_path(Path(stage.artifact))
        for stage in run({"cluster.method": "none"}, model="popular").stages
        if stage.artifact
    }
    with pytest.raises(UsageError, match="another graph"):
        Recommender.load(artifacts["graph", "refit"], artifacts["train", "evaluate"], None, torch.device("cpu"))


def test_unpersonalised_lists_raise_a_warning(run):
    events = make_log(np.c_[np.ones((30, 20)), np.eye(30)])
    record = run({"export.exclude_seen": False, "evaluate.k": 20}, events, model="item-knn", until="evaluate")
    assert "nearly the same" in record.warnings[0]


def test_the_gain_is_over_recent_popularity_when_best_sellers_change(run):
    rng, start = np.random.default_rng(0), datetime(2024, 1, 1, tzinfo=UTC)
    rows = [
        (f"u{user}", f"i{rng.integers(100, 115) if day >= 44 else rng.integers(30)}", start + timedelta(day))
        for day in range(60)
        for user in rng.integers(600, size=20 if day >= 44 else 100)
    ]
    events = pl.DataFrame(rows, [*PAIR, "timestamp"], orient="row")
    settings = {"cluster.method": "none", "split": {"method": "time", "valid": 0.02, "test": 0.02}, "evaluate.k": 10}
    record = run(settings | {"graph.half_life_days": "none"}, events, model="popular")
    name = record.choices["baseline"]
    assert "half-life" in name and record.baselines[name]["recall@10"] > 0.5 > record.baselines["popular"]["recall@10"]
    evaluated = Artifact.from_path(Path(record.artifacts["evaluate"])).get_result(EvaluateResult)
    baseline_gain = GateMetrics.from_metadata(evaluated.gate_metrics).baseline_gain
    assert (baseline_gain.baseline_name, baseline_gain.baseline) == (
        name,
        pytest.approx(record.baselines[name]["ndcg@10"]),
    )
    assert baseline_gain.high < 0 and f"that of the baseline, {name}." in Path(record.report).read_text()


def test_auto_serves_the_baseline_if_no_model_has_a_hit(run, workspace):
    # Each item has one user, so no held-out item is in the train rows.
    record = run({"cluster.method": "none"}, make_log(np.kron(np.eye(20), np.ones(10))), model="auto")
    assert record.model == "popular" and any("no model had a hit" in warning for warning in record.warnings)
    assert recpipe.load(workspace).recommend("u001").height


def test_the_own_items_baseline_is_served_as_evaluated(run, workspace):
    rng, start = np.random.default_rng(0), datetime(2024, 1, 1, tzinfo=UTC)
    rows = [
        (f"u{user}", f"i{3 * user + rng.integers(3)}", start + timedelta(day))
        for day in range(30)
        for user in range(30)
    ]
    settings = {"cluster.method": "none", "export.exclude_seen": False, "model.strongest": True, "split.method": "time"}
    record = run(settings, pl.DataFrame(rows, [*PAIR, "timestamp"], orient="row"), model="popular")
    assert record.choices["baseline"].startswith("own items")
    assert record.metrics["recall@10"] == record.baselines[record.choices["baseline"]]["recall@10"] == 1
    assert set(recpipe.load(workspace).recommend("u1", 3, explain=True)["item"]) == {"i3", "i4", "i5"}


def test_recall_is_not_reported_at_lengths_that_hold_the_whole_catalogue(run):
    record = run(interactions=make_log(make_two_cluster_ratings(items=12)), model="popular", until="evaluate")
    (name,) = (name for name in record.metrics if name.startswith("recall@"))
    assert name == "recall@4" and record.metrics[name] < 1 and "ndcg@20" in record.metrics
    html = Path(record.report).read_text()
    assert name in html and "recall@20" not in html and "hold the whole catalogue" in record.warnings[-1]


def test_metrics_from_few_users_raise_a_warning(run):
    record = run(model="popular", interactions=make_log(make_two_cluster_ratings()[:8]), until="evaluate")
    assert "say little" in record.warnings[0]


def test_a_repeated_pair_is_one_edge_with_its_latest_rating_and_more_weight():
    rows = [
        ("a", "x", 1.0, None, 2),
        ("a", "x", 5.0, 2.0, 1),
        ("a", "x", None, None, 3),
        ("a", "y", 0.0, None, 1),
        ("b", "y", None, None, 1),
    ]
    events = pl.DataFrame(rows, [*PAIR, "rating", "weight", "timestamp"], orient="row")
    events = events.with_columns(pl.col("timestamp").cast(pl.Datetime))
    edges = merge_edges(events, IdMaps.from_events(events), resolve_like_threshold(events, GraphSettings()))
    edges = compute_edge_weights(edges, GraphSettings(weighting="log"))
    rows = edges.drop("weight", "age", "amount", "is_target", "is_seen").rows()
    assert rows == [(0, 0, False, 1.0), (0, 1, False, 0.0), (1, 1, True, None)]
    assert edges["weight"].to_list() == pytest.approx([math.log2(5), 1, 1])


@pytest.mark.parametrize(
    ("ratings", "threshold"), [([1, 5], 3.5), ([4, 5], 3.5), ([0, 10], 6.25), ([0, 0], 0), ([None], None)]
)
def test_the_like_threshold_follows_the_scale(ratings, threshold):
    assert (
        resolve_like_threshold(pl.DataFrame({"rating": ratings}, {"rating": pl.Float32}), GraphSettings()) == threshold
    )
