"""Presets, and variants in a comparison."""

import json
import runpy
from pathlib import Path

import polars as pl
import pytest
import yaml
from typer.testing import CliRunner

import recpipe
from recpipe.api.variants import resolve_variants
from recpipe.cli.main import app
from recpipe.config.load import load_settings

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK_SETTINGS = {"model.epochs": 2, "model.dim": 8, "model.temperature": 0.2}


def test_graphkga_is_the_example_without_its_task_and_split():
    overrides = {"model.name": "graphkga", "task": "rating", "split.method": "random"}
    assert load_settings(None, overrides) == load_settings(EXAMPLES / "graphkga.yaml")


def test_user_settings_override_a_preset_and_another_model_replaces_it(tmp_path):
    (config := tmp_path / "preset.yaml").write_text("model: {name: graphkga, dim: 8}\ncluster: {method: kmeans}\n")
    settings = load_settings(config)
    assert (settings.model.name, settings.model.dim, settings.cluster.method) == ("sage", 8, "kmeans")
    assert settings.export.by_cluster and not load_settings(config, {"model.name": "gde"}).export.by_cluster
    assert not load_settings(config, {"cluster.method": "none"}).export.by_cluster
    with pytest.raises(recpipe.UsageError, match="Did you mean galore"):
        load_settings(None, {"model.name": "galor"})


def test_variant_settings_override_shared_ones_and_only_methods_that_need_clusters_have_them():
    variants = {
        "wide": {"model": {"name": "gde", "dim": 32}},
        "segmented": {"model.name": "ease", "cluster.clusters": 4},
    }
    trees = resolve_variants(["graphkga", "galore"], variants, {"model": {"name": "als", "dim": 8}})
    settings = {label: load_settings(None, tree) for label, tree in trees.items()}
    assert {
        label: (value.model.name, getattr(value.model, "dim", None), value.cluster.method, value.augment.method)
        for label, value in settings.items()
    } == {
        "graphkga": ("sage", 8, "genetic", "auto"),
        "galore": ("lightgcn", 8, "none", "galore"),
        "wide": ("gde", 32, "none", "auto"),
        "segmented": ("ease", None, "genetic", "auto"),
    }
    assert {value.task for value in settings.values()} == {"ranking"}
    assert "task" not in resolve_variants(["graphkga", "bias"], {}, {})["graphkga"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Name the models to compare"),
        (["--variant", "gde"], "not of the form 'LABEL=MODEL KEY=VALUE"),
        (["--variant", "a=gde 'model.dim=8"], "not of the form"),
        (["--variant", "a=gdee"], "Did you mean gde?"),
        (["--variant", "a=ease model.dim=8"], "no setting model.dim"),
        (["--variant", "a=gde split.method=random"], "a sets split.method, which must be the same"),
        (["--variant", "a=gde graph.like_threshold=5"], "a sets graph.like_threshold"),
        (["--variant", "a=gde", "--variant", "a=ease"], "Two variants have the label a"),
        (["--variant", "gde=ease", "--models", "gde"], "gde is both in --models and the label of a variant"),
    ],
)
def test_invalid_variants_exit_2_before_any_work(options, message, log, workspace):
    result = CliRunner().invoke(app, ["compare", str(log), "--workspace", str(workspace), *options])
    assert result.exit_code == 2 and message in result.stderr and not workspace.exists()


def test_cli_compares_two_widths_with_graphkga_on_a_log_without_ratings(log, workspace):
    pl.read_csv(log).drop("rating").write_csv(log)
    options = ["--variant", "narrow=lr-gccf model.dim=2", "--variant", "wide=lr-gccf", "--models", "graphkga"]
    options += [f"--set={key}={value}" for key, value in QUICK_SETTINGS.items()]
    result = CliRunner().invoke(app, ["compare", str(log), "--workspace", str(workspace), "--json", *options])
    run_ids = {row["model"]: row["runs"][0] for row in json.loads(result.stdout)["rows"]}
    assert set(run_ids) == {"narrow", "wide", "graphkga"}
    assert recpipe.list_runs(workspace)["tags"].to_list() == [["wide"], ["narrow"], []]
    narrow, wide = (
        recpipe.read_artifact("train", "embeddings", run_ids[label], workspace) for label in ("narrow", "wide")
    )
    assert len(wide["vector"][0]) == 4 * len(narrow["vector"][0])
    assert recpipe.read_artifact("cluster", "segments", run_ids["graphkga"], workspace).height


def test_tuning_a_preset_writes_its_expanded_settings(log, workspace, tmp_path):
    output = tmp_path / "tuned.yaml"
    recpipe.tune(log, model="galore", settings=QUICK_SETTINGS, workspace=workspace, trials=1, output=output)
    config = yaml.safe_load(output.read_text())
    assert (config["model"]["name"], config["augment"]["method"]) == ("lightgcn", "galore")


def test_the_example_compares_five_methods_and_reads_checks_and_segments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = runpy.run_path(str(EXAMPLES / "compare_methods.py"))
    leaderboard, runs = variables["leaderboard"], variables["runs"]
    assert set(leaderboard["model"]) == {"graphkga", "lr-gccf", "galore", "lgcf", "gde"}
    assert leaderboard["recall@20"].to_list() == pytest.approx(runs["recall@20"].sort(descending=True).to_list())
    assert leaderboard["recall@20"].min() > 0
    assert runs["method"].to_list() == [None, None, "galore", None, "graphkga"]
    assert variables["checks"]["passed"].any() and set(variables["segments"]["side"]) == {"user", "item"}
