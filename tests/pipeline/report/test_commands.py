"""runs, inspect, diff and report, and recommendations from a list of items."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import recpipe


def test_runs_are_listed_newest_first(runs, invoke_cli):
    summaries = invoke_cli("runs", "--json")
    assert [run["status"] for run in summaries] == ["published", "failed", "held", "published", "published"]
    assert [(run["run_id"], run["metrics"]["recall@20"]) for run in summaries if run["current"]] == [
        (runs.exact.run_id, runs.exact.metrics["recall@20"])
    ]
    assert "published (current)" in invoke_cli("runs")


def test_inspect_reports_why_a_stage_ran_or_was_reused(runs, invoke_cli):
    def get_reason(stage, record):
        return invoke_cli("inspect", stage, "--run", record.run_id, "--json")["why"]

    assert get_reason("ingest", runs.trained) == "no recent run had built it"
    assert runs.trained.run_id in get_reason("ingest", runs.repeated)
    assert get_reason("validate", runs.failed) == f"changed since run {runs.held.run_id}: setting max_rejected_share"
    assert "rating task" in get_reason("impute", runs.trained)
    ran = [stage for stage in runs.trained.stages if stage.artifact]
    assert all(stage.peak_bytes > 10**8 for stage in ran)


def test_inspect_shows_files_statistics_rows_and_lineage(runs, invoke_cli):
    document = invoke_cli("inspect", "graph", "--run", "current", "--rows", "2", "--json")
    edges, shown = (
        runs.read_table(runs.exact, "graph", "edges"),
        next(table for table in document["tables"] if table["file"] == "edges.parquet"),
    )
    assert shown["rows"] == edges.height and shown["first_rows"] == edges.head(2).to_dicts()
    rating = next(column for column in shown["columns"] if column["column"] == "rating")
    assert (rating["min"], rating["mean"], rating["max"]) == (1, pytest.approx(edges["rating"].mean()), 5)
    assert [(step["stage"], step["direct"]) for step in document["lineage"]] == [
        ("split", True),
        ("validate", False),
        ("ingest", False),
    ]
    assert invoke_cli("inspect", "graph", "--refit", "--json")["lineage"][0]["stage"] == "validate"
    for step in range(1, len(runs.trained.stages) + 1):
        assert f"step {step} of" in invoke_cli("inspect", str(step), "--run", runs.trained.run_id)


def test_diff_matches_the_two_releases(runs, invoke_cli):
    document = invoke_cli("diff", runs.trained.run_id[-7:], "current", "--json")
    assert {"setting": "export.max_per_category", "a": None, "b": 7} in document["settings"]
    assert not any(row["change"] for row in document["data"])
    recall = next(row for row in document["metrics"] if row["metric"] == "recall@20")
    assert recall["change"] == runs.exact.metrics["recall@20"] - runs.trained.metrics["recall@20"]

    def read_top_lists(record):
        lists = pl.read_parquet(Path(record.release) / "recommendations.parquet").filter(pl.col("rank") <= 10)
        return {user: set(items) for user, items in lists.group_by("user").agg("item").rows()}

    old, new = read_top_lists(runs.trained), read_top_lists(runs.exact)
    replaced = sum(len(new[user] - old[user]) / len(new[user]) for user in new) / len(new)
    assert document["churn"]["share_replaced"] == pytest.approx(replaced) and replaced > 0
    assert "one of the runs has no release" in invoke_cli("diff")


def test_an_unknown_run_or_stage_lists_the_known_ones(runs, invoke_cli, tmp_path):
    for command in (["report"], ["diff", "latest"], ["inspect", "--run"]):
        assert runs.held.run_id in invoke_cli(*command, "../nope", exit_code=2)
    assert "Choose from ingest, validate, split" in invoke_cli("inspect", "trian", exit_code=2)
    assert "has no runs" in invoke_cli("runs", workspace=tmp_path, exit_code=2)


def test_markup_and_controls_are_escaped_in_the_terminal(runs, invoke_cli, monkeypatch):
    monkeypatch.setattr("recpipe.cli.tables._LOG_WIDTH", 2000)
    user, item = (f"{name}{runs.markup_text}" for name in ("u000", "i002"))
    commands = [
        ["recommend", user, "--explain"],
        ["recommend", "--items", item],
        ["inspect", "ingest"],
        ["diff", runs.trained.run_id],
    ]
    for command in commands:
        shown = invoke_cli(*command)
        assert f"{runs.markup_text}\\u202e\\x1b[2J" in shown and not {"\x1b", "\u202e"} & set(shown)


def test_report_survives_pruned_artifacts(runs, invoke_cli, workspace_copy):
    shutil.rmtree(workspace_copy / "artifacts")
    page = Path(invoke_cli("report", "current", "--json", workspace=workspace_copy)["report"])
    assert "Sample users" in page.read_text()
    page.unlink()
    invoke_cli("report", "current", workspace=workspace_copy)
    assert "Accuracy on test" in page.read_text() and "incomplete" not in page.read_text()
    assert "since removed" in invoke_cli("inspect", "train", workspace=workspace_copy)


def test_a_visitor_with_a_users_history_gets_that_users_list(runs):
    release, user = recpipe.load(runs.workspace), f"u003{runs.markup_text}"
    history = runs.read_table(runs.exact, "validate", "clean").filter(user=user)
    positive_items, negative_items = (
        history.filter((pl.col("rating") > 3) == is_positive)["item"] for is_positive in (True, False)
    )
    visitor = release.recommend(items=positive_items).filter(~pl.col("item").is_in(negative_items.implode())).head(5)
    published = release.recommend(user, 5)
    assert visitor["item"].equals(published["item"]) and set(visitor["source"]) == {"model"}
    assert visitor["score"].to_list() == pytest.approx(published["score"].to_list(), rel=1e-4)


def test_item_based_lists_and_explanations_apply_the_export_rules(runs):
    release, blocked = recpipe.load(runs.workspace), f"i001{runs.markup_text}"
    positive_items = [f"i00{n}{runs.markup_text}" for n in (3, 5)]
    with pytest.warns(UserWarning, match="no item 'new'"):
        lists = release.recommend(items=[*positive_items, "new"])
    assert not {blocked, *positive_items} & set(lists["item"])
    assert lists.join(runs.catalogue, on="item")["category"].value_counts()["count"].to_list() == [7, 7, 7]
    (reasons,) = release.recommend(items=[blocked, positive_items[0]], k=1, explain=True)["because"]
    assert reasons.struct["item"].to_list() == positive_items[:1]
    with pytest.raises(recpipe.UsageError, match="no item 'new'"):
        release.recommend(items="new")


@pytest.mark.parametrize(("run_name", "label"), [("exact", "exact"), ("trained", "approximate")])
def test_a_copied_release_explains_from_the_users_positive_items(run_name, label, runs, tmp_path):
    release = recpipe.load(shutil.copytree(getattr(runs, run_name).release, tmp_path / "alone"))
    user = f"u002{runs.markup_text}"
    user_lists, unknown_user_lists = release.recommend([user, "stranger"], 3, explain=True).partition_by("user")
    positive_items = set(runs.log.filter(pl.col("rating") > 3, user=user)["item"])
    assert set(user_lists["explanation"]) == {label} and set(unknown_user_lists["explanation"]) == {"not personal"}
    for reasons in user_lists["because"]:
        assert len(reasons) == 3 and set(reasons.struct["item"]) <= positive_items
        assert reasons.struct["support"].is_sorted(descending=True)
    assert unknown_user_lists["because"].list.len().sum() == 0
