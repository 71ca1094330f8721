from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
import yaml
from typer.testing import CliRunner

import recpipe
from recpipe.cli.main import app
from recpipe.models.registry import parse_model_settings
from recpipe.search.resource_limits import estimate_total_memory
from recpipe.training.costs import GraphSize
from tests.support import list_rebuilt_stages, make_log, make_two_cluster_ratings, run_cli


def add_timestamps(log):
    days = (pl.int_range(pl.len()).shuffle(0) * 40 / pl.len() * 86_400).cast(int)
    return log.with_columns(timestamp=datetime(2024, 1, 1) + pl.duration(seconds=days))


def test_on_200_rows_auto_recovers_the_clusters_warns_of_noise_and_reuses_its_choice_when_scheduled(workspace):
    is_positive = make_two_cluster_ratings(users=24, items=40) > 3
    log = add_timestamps(make_log(is_positive).head(200))
    settings = {"cluster.method": "none", "export.k": 3, "gate.enabled": False}
    record = recpipe.run(log, settings=settings, workspace=workspace, as_of="2024-02-08")
    assert any("too noisy to trust" in warning for warning in record.warnings)
    assert [row["outcome"] for row in record.search["tried"]].count("chosen") == 1
    lists = pl.read_parquet(f"{record.release}/recommendations.parquet", glob=False)
    assert (
        lists.select(
            (pl.col("user").str.tail(1).cast(int) % 2 == pl.col("item").str.tail(1).cast(int) % 2).mean()
        ).item()
        > 0.9
    )

    scheduled_record = recpipe.run(log, settings=settings, workspace=workspace, as_of="2024-02-09", scheduled=True)
    assert scheduled_record.search["reused"] == 1 and scheduled_record.search["chosen"] == record.search["chosen"]
    assert [row["outcome"] for row in scheduled_record.search["tried"]] == ["reused"]

    limited = recpipe.run(
        log,
        settings=settings | {"limits.hours": 1},
        workspace=workspace,
        scheduled=True,
        until="train",
        accept="freshness",
    )
    assert limited.search["reused"] == 0


def test_compare_shares_one_split_pairs_users_over_folds_and_publishes_nothing(log, workspace):
    add_timestamps(pl.read_csv(log)).write_csv(log)
    options = "--set", "model.regularisation=50", "--folds", 2, "--workspace", workspace, "--json"
    result = run_cli("compare", log, "--models", "popular", "ease", *options)
    best, other = result.json["rows"]
    assert (best["model"], other["model"], other["clearly_behind"]) == ("ease", "popular", True)
    assert other["difference"] == pytest.approx(other["value"] - best["value"]) and best["seconds"] > 0
    assert len(list((workspace / "artifacts/split").iterdir())) == 2
    assert not (workspace / "current.json").exists() and not list((workspace / "releases").iterdir())
    assert f"{best['value']:.4f}" in Path(result.json["page"]).read_text()


def test_compare_pairs_rating_errors(log, workspace):
    result = recpipe.compare(log, models=["bias", "item-knn"], workspace=workspace)
    best = recpipe.run(
        log, model="item-knn", settings={"cluster.method": "none"}, workspace=workspace, until="evaluate"
    )
    assert (result.metric, result.rows[0]["model"]) == ("rmse", "item-knn")
    assert result.rows[0]["value"] == pytest.approx(best.metrics["rmse"]) and result.rows[1]["difference_low"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["ease", "lightgnc"]}, "Did you mean lightgcn"),
        ({"models": ["ease"], "settings": {"model.dim": 8}}, "None of ease has the setting model.dim"),
        ({"models": ["ease", "bias"]}, "bias does not do the ranking task"),
    ],
)
def test_compare_checks_every_model_before_any_work(log, workspace, options, message):
    with pytest.raises(recpipe.UsageError, match=message):
        recpipe.compare(log, workspace=workspace, **options)
    assert not workspace.exists()


def test_tune_resumes_never_evaluates_and_writes_a_config_that_runs_from_the_cache(log, workspace, tmp_path):
    output = tmp_path / "tuned.yaml"
    options = {"model": "als", "settings": {"model.factors": 4}, "workspace": workspace, "output": output}
    recpipe.tune(log, trials=2, **options)
    tuned = recpipe.tune(log, trials=3, **options)
    assert (tuned.resumed, len(tuned.trials)) == (2, 3) and tuned.best == max(
        trial["validation"] for trial in tuned.trials
    )
    assert not (workspace / "artifacts/evaluate").exists()
    assert yaml.safe_load(output.read_text())["model"]["factors"] == 4
    assert list_rebuilt_stages(recpipe.run(config=output, workspace=workspace, until="train")) == []
    with pytest.raises(recpipe.UsageError, match="Will not write"):
        recpipe.tune(log, **options | {"output": log})


def test_a_model_over_the_memory_limit_is_rejected_or_skipped_before_fitting(log, workspace, tmp_path):
    limit = (
        estimate_total_memory(
            parse_model_settings({"name": "als", "factors": 384}).estimate_cost(GraphSize(120, 60, 1700), "ranking")
        )
        / 1e9
    )
    arguments = ["run", str(log), "--model", "als", "--workspace", str(workspace), "--set", f"limits.memory_gb={limit}"]
    refused = CliRunner().invoke(app, [*arguments, "--set", "model.factors=4096"])
    assert refused.exit_code == 2 and "limits.memory_gb" in refused.stderr and "Use --model" in refused.stderr
    assert not (workspace / "artifacts/train").exists()

    settings = {"model.iterations": 1, "limits.memory_gb": limit}
    tuned = recpipe.tune(
        log, model="als", settings=settings, workspace=workspace, trials=6, output=tmp_path / "tuned.yaml"
    )
    is_large = [trial["settings"].get("factors") == 512 for trial in tuned.trials]
    assert any(is_large) and [trial["state"] == "too large" for trial in tuned.trials] == is_large
