"""Successive runs in one workspace: the gate, live scores, rollback, backfills, pruning and item rules."""

import errno
import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import torch
from typer.testing import CliRunner

import recpipe
from recpipe.base.errors import UsageError
from recpipe.cli.main import app
from recpipe.release.recommender import Recommender
from recpipe.store.artifact import Artifact
from recpipe.store.workspace import Workspace
from tests.pipeline.shop import LEAN, make_shop_log
from tests.support import read_stage_table

PAIR = ["user", "item"]


def list_failed_checks(record):
    return [result.check for result in record.findings if result.stage == "export" and not result.passed]


def test_successive_runs_are_published_held_rolled_back_and_pruned(run, workspace, webhook, tmp_path):
    def invoke_command(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments), "--workspace", str(workspace), "--json"])

    def get_current_id():
        return recpipe.load(workspace).run_id

    first = run(LEAN, make_shop_log(9), model="ease")
    old_lists = recpipe.load(workspace).recommend("u1")["item"].to_list()

    make_shop_log(10, corrupt_last=True).write_parquet(corrupt := tmp_path / "corrupt.parquet")
    result = invoke_command("run", corrupt, "--model", "ease", *(f"--set={key}={value}" for key, value in LEAN.items()))
    held = json.loads(result.stdout)
    assert (result.exit_code, held["status"], get_current_id()) == (4, "held", first.run_id)
    assert (
        "--accept live" in result.stderr and "2024-01-10" in held["error"] and Artifact.from_path(Path(held["release"]))
    )
    assert [(notification["status"], notification["run_id"]) for notification in webhook.received] == [
        ("held", held["run_id"])
    ]

    second = run(LEAN | {"retention.releases": 2}, make_shop_log(10), model="ease", scheduled=True)
    assert (second.status, list_failed_checks(second), second.previous) == ("published", [], first.run_id)
    new = make_shop_log(10).join(make_shop_log(9), on=PAIR, how="anti")
    lists = pl.read_parquet(Path(first.release, "recommendations.parquet"), glob=False)
    hit_entries = new.join(lists, on="user", how="semi").join(lists, on=PAIR, how="left")
    recall = hit_entries.group_by("user").agg(pl.col("rank").is_not_null().mean())["rank"].mean()
    assert second.live["release"] == first.run_id and second.live["metrics"]["recall@10"] == pytest.approx(recall)
    assert json.loads(invoke_command("releases").stdout)[-1]["live"] == second.live["metrics"]

    backfill = run(LEAN, make_shop_log(9), model="ease", as_of="2024-01-09")
    assert (backfill.status, get_current_id()) == ("unpublished", second.run_id) and "backfill" in backfill.warnings[-1]

    degraded = run(LEAN, make_shop_log(10), model="popular")
    assert degraded.status == "held" and "lift" in list_failed_checks(degraded) and get_current_id() == second.run_id
    accepted = run(
        LEAN | {"retention.releases": 2}, make_shop_log(10), model="popular", accept=list_failed_checks(degraded)
    )
    assert get_current_id() == accepted.run_id and all(
        result.accepted for result in accepted.findings if result.check in list_failed_checks(degraded)
    )

    assert invoke_command("rollback").exit_code == invoke_command("rollback").exit_code == 0
    assert [row["item"] for row in json.loads(invoke_command("recommend", "u1").stdout)] == old_lists
    assert not any(webhook.secret.encode() in path.read_bytes() for path in workspace.rglob("*") if path.is_file())

    last = run(LEAN | {"retention.releases": 1}, make_shop_log(11), model="ease", scheduled=True)
    assert [path.name for path in (workspace / "releases").iterdir()] == [last.run_id] == [get_current_id()]
    assert [release.metadata["run_id"] for release in Workspace(workspace).iter_published_releases()] == [
        last.run_id,
        first.run_id,
    ]


def test_a_future_event_affects_neither_backfills_nor_the_live_score(run):
    now = datetime.now(UTC)
    future_event = pl.DataFrame({"user": "u1", "item": "i0", "timestamp": now + timedelta(days=1)})
    offset = now - timedelta(days=12) - datetime(2024, 1, 1, tzinfo=UTC)
    logs = {days: make_shop_log(days).with_columns(pl.col("timestamp") + offset) for days in (9, 10)}
    first, second = (run(LEAN, pl.concat([logs[days], future_event]), model="ease") for days in (9, 10))
    outdated = run(LEAN, pl.concat([logs[9], future_event]), model="ease", accept="lost_days")
    assert [record.status for record in (first, second, outdated)] == ["published", "published", "unpublished"]
    expected_period = [logs[days]["timestamp"].max().isoformat() for days in (9, 10)]
    assert [second.live["since"], second.live["until"]] == expected_period


def test_a_damaged_manifest_holds_the_next_release_until_the_checks_are_accepted(run):
    first = run(LEAN, make_shop_log(9), model="ease")
    Path(first.release, "manifest.json").write_text("{")
    held = run(LEAN, make_shop_log(10), model="ease")
    assert (held.status, list_failed_checks(held)) == ("held", ["lift", "live", "lost_users", "churn"])
    assert "manifest.json" in held.error and "recpipe rollback" in held.error
    assert run(LEAN, make_shop_log(10), model="ease", accept=list_failed_checks(held)).status == "published"


def test_a_refit_that_replaces_the_evaluated_lists_holds_even_a_first_release(run, monkeypatch):
    compute_lists = Recommender.recommend_items

    def shift_refit_lists(model, users, k, seen):
        lists = compute_lists(model, users, k, seen)
        if k != LEAN["export.k"]:
            return lists
        return lists._replace(items=(lists.items + 100) % model.graph.item_count)

    monkeypatch.setattr(Recommender, "recommend_items", shift_refit_lists)
    settings = LEAN | {"split.method": "random"}
    held = run(settings, make_shop_log(9), model="popular")
    assert (held.status, list_failed_checks(held)) == ("held", ["refit"]) and "--accept refit" in held.error
    assert run(settings, make_shop_log(9), model="popular", accept="refit").status == "published"


def test_on_a_log_without_dates_the_last_release_is_scored_on_the_new_pairs(run, log, workspace):
    events = pl.read_csv(log).with_row_index()
    old, new = (events.filter(part).drop("index") for part in (pl.col("index") % 9 > 0, pl.col("index") % 9 == 0))
    run(LEAN, old, model="bias")
    errors = recpipe.load(workspace).predict(new.select(PAIR))["score"] - new["rating"]
    record = run(LEAN, model="bias")
    assert record.status == "published" and record.live["metrics"]["rmse"] == pytest.approx(errors.pow(2).mean() ** 0.5)


def test_a_first_release_is_published_with_its_failed_checks_as_warnings(run):
    untrained = {"init": "random", "epochs": 1, "learning_rate": 1e-9, "temperature": 0.2, "layers": 0}
    skewed = make_shop_log(9).with_columns(
        item=pl.format("i{}", (pl.int_range(pl.len()) * 0.618 % 1).pow(4).mul(200).cast(int))
    )
    record = run(LEAN | {"model": untrained | {"popularity_power": -1}}, skewed, model="lightgcn")
    assert (record.status, list_failed_checks(record)) == (
        "published",
        ["baseline"],
    ) and "clearly worse" in record.warnings[-1]


def test_a_release_applies_item_rules_to_every_table_and_works_outside_its_workspace(run, workspace, tmp_path):
    events = make_shop_log(9).with_columns(pl.col("item").replace("i7", "=1+1"))
    items_by_popularity = events["item"].value_counts().sort("count", "item", descending=True)["item"].to_list()
    blocked, unavailable = items_by_popularity[:5], items_by_popularity[5:10]
    catalogue = pl.DataFrame(
        {"item": items_by_popularity, "category": [f"c{n % 7}" for n in range(len(items_by_popularity))]}
    )
    catalogue.with_columns(available=~pl.col("item").is_in(unavailable)).write_csv(items := tmp_path / "items.csv")
    rules = {"block": [*blocked, "typo"], "max_per_category": 2, "csv": True}
    settings = LEAN | {"input.items": str(items), "export": rules, "cluster.method": "kmeans", "model.epochs": 2}
    record = run(settings | {"model.temperature": 0.2}, events, model="lightgcn")
    assert "'typo'" in record.warnings[-1]
    evaluated_lists = read_stage_table(record, "evaluate", "lists")

    release = Artifact.from_path(shutil.copytree(record.release, tmp_path / "elsewhere" / "copy"))
    shutil.rmtree(workspace)
    lists, fallback, similar = (release.read_table(name) for name in ("recommendations", "fallback", "similar_items"))
    loaded = recpipe.load(release.path)
    item_columns = [lists["item"], fallback["item"], similar["item"], similar["similar_item"], evaluated_lists["item"]]
    item_columns += [
        release.read_table("segments")["typical_items"].explode(),
        loaded.recommend(["u1", "nobody"])["item"],
    ]
    assert all(len(column) and not column.is_in(blocked + unavailable).any() for column in item_columns)
    assert set(lists.group_by("user").len()["len"]) == {10} == {fallback.height}
    for capped_lists in (lists, fallback.with_columns(user=pl.lit("")), evaluated_lists):
        assert capped_lists.join(catalogue, on="item").group_by("user", "category").len()["len"].max() == 2

    model, users = Recommender.from_release(release, torch.device("cpu")), torch.arange(lists["user"].n_unique())
    recomputed_lists = model.to_recommendation_table(
        model.recommend_items(users, 10, model.graph.seen_matrix), users, model.ids.users
    )
    assert recomputed_lists.select(PAIR).equals(lists.select(PAIR))
    top_entry, vectors = lists.row(0, named=True), release.read_table("embeddings")
    user, item = (vectors.filter(side=side, id=top_entry[side])["vector"][0] for side in PAIR)
    assert (
        user.dot(item) == pytest.approx(top_entry["score"], rel=1e-4) == loaded.predict(lists.select(PAIR))["score"][0]
    )
    csv_items = pl.read_csv(release.path / "csv" / "recommendations.csv")["item"]
    assert "'=1+1" in csv_items and csv_items.str.strip_prefix("'").equals(lists["item"])


def test_unknown_users_get_recently_popular_items_and_unsatisfiable_rules_are_rejected(run, workspace):
    old = pl.DataFrame({"user": [f"u{n}" for n in range(200)], "item": "classic"})
    new = pl.DataFrame({"user": [f"u{n}" for n in range(100)], "item": "craze"})
    dated = [rows.with_columns(timestamp=datetime(2024, 1, day, tzinfo=UTC)) for rows, day in ((old, 1), (new, 9))]
    events = pl.concat([make_shop_log(9), *dated])
    run(LEAN | {"export.allow": ["classic", "craze"]}, events, model="popular")
    assert recpipe.load(workspace).recommend("nobody")["item"].to_list() == ["craze", "classic"]
    for rule, message in (
        ({"allow": ["nothing"]}, "no item to recommend"),
        ({"max_per_category": 1}, "has a category"),
    ):
        with pytest.raises(UsageError, match=message):
            run(LEAN | {"export": rule}, events, model="popular")


@pytest.mark.parametrize(("fault", "attempts"), [(errno.EIO, 2), (errno.ENOSPC, 1)])
def test_a_stage_is_retried_only_after_a_transient_fault(fault, attempts, run, monkeypatch):
    commit, calls = Workspace.commit_artifact, []

    def fail_first_commit(*arguments):
        calls.append(1)
        if len(calls) == 1:
            raise OSError(fault, "Storage fault")
        return commit(*arguments)

    monkeypatch.setattr(Workspace, "commit_artifact", fail_first_commit)
    if attempts == 1:
        with pytest.raises(OSError, match="Storage fault"):
            run(until="ingest")
    else:
        assert run(until="ingest").status == "stopped"
    assert len(calls) == attempts
