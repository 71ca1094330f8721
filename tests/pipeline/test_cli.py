import os
import re
from pathlib import Path

import polars as pl
import pytest

from recpipe.base.errors import UsageError
from recpipe.config.load import load_settings, parse_assignments
from recpipe.models.registry import MODELS
from tests.support import make_log, make_two_cluster_ratings, run_cli

PIPELINE_PACKAGES = {"prefect", "torch", "torch_geometric", "great_expectations"}
# Each takes tens of milliseconds or more to import.
SLOW_PACKAGES = {*PIPELINE_PACKAGES, "boto3", "jinja2", "numpy", "pandas", "polars", "pyarrow", "pydantic", "pygal"}


def run_cli_with_import_trace(*arguments, **options):
    """Run a command. The result also has `imported` (package names) and `messages` (stderr without the trace)."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}  # no server
    result = run_cli(*arguments, env=environment | {"PYTHONPROFILEIMPORTTIME": "1"}, **options)
    lines = result.stderr.splitlines()
    result.imported = {line.split("|")[-1].strip().split(".")[0] for line in lines if line.startswith("import time")}
    result.messages = [line for line in lines if not line.startswith("import time")]
    assert "typer" in result.imported
    return result


def test_run_rerun_and_queries_give_results_and_import_only_the_packages_that_they_use(log, tmp_path):
    (tmp_path / "shop.yaml").write_text("input: {interactions: log.csv, items: items.csv}\nmodel: {name: popular}\n")
    (tmp_path / "items.csv").write_text("id,title\n" + "".join(f"i{n:03},[red]No. {n}\x1b[2J\n" for n in range(60)))
    (working_directory := tmp_path / "cwd").mkdir()
    first = run_cli("run", "--config", tmp_path / "shop.yaml", "--json", cwd=working_directory)
    assert (first.returncode, first.json["status"]) == (0, "published")
    assert Path(first.json["report"]) == working_directory / "workspace" / "runs" / first.json["run_id"] / "report.html"
    assert Path(first.json["release"]) == working_directory / "workspace" / "releases" / first.json["run_id"]
    assert 0 < first.json["metrics"]["recall@20"] < 1
    assert [stage["name"] for stage in first.json["stages"] if stage["phase"] == "refit"] == [
        "impute",
        "graph",
        "augment",
        "train",
        "cluster",
        "export",
    ]
    assert "Traceback" not in first.stderr

    rerun = run_cli_with_import_trace("run", "--config", tmp_path / "shop.yaml", cwd=working_directory)
    assert re.search(r"train +cached", rerun.stdout) and re.search(r"recall@20 +0\.\d{4}", rerun.stdout)
    recommended = run_cli_with_import_trace("recommend", "u001", "stranger", "-k", "2", cwd=working_directory)
    assert (
        recommended.stdout.count("[red]No.") == 4
        and "\x1b" not in recommended.stdout
        and "popularity" in recommended.stdout
    )
    similar = run_cli_with_import_trace("similar", "i001", "--json", cwd=working_directory)
    assert [row["rank"] for row in similar.json] == list(range(1, 21))
    assert "Report: " in rerun.stdout
    assert SLOW_PACKAGES & rerun.imported == {"jinja2", "pydantic"}
    assert SLOW_PACKAGES & recommended.imported == SLOW_PACKAGES & similar.imported == {"polars", "pydantic"}
    explained = run_cli_with_import_trace("recommend", "--items", "i001", "--explain", cwd=working_directory)
    assert explained.returncode == 0 and PIPELINE_PACKAGES & explained.imported <= {"torch"}
    for arguments in (["inspect", "train"], ["diff"], ["report"]):
        result = run_cli_with_import_trace(*arguments, cwd=working_directory)
        assert result.returncode == 0 and not PIPELINE_PACKAGES & result.imported

    assert run_cli("predict", log, "--output", "scores.parquet", cwd=working_directory).returncode == 0
    scores = pl.read_parquet(working_directory / "scores.parquet")
    assert scores.columns == ["user", "item", "score"] and scores.drop("score").equals(pl.read_csv(log).drop("rating"))


def test_help_and_models_import_nothing_heavy():
    listed = run_cli_with_import_trace("models", "--json")
    assert [model["name"] for model in listed.json] == [*MODELS, "graphkga", "galore"]
    assert not SLOW_PACKAGES & run_cli_with_import_trace("--help").imported and not PIPELINE_PACKAGES & listed.imported


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.csv"], "absent.csv does not exist"),
        (["run", "empty.csv"], "empty.csv is empty"),
        (["run", "junk.csv"], "junk.csv is not Unicode or Windows-1252 text"),
        (["run"], "No input was given"),
        (["run", "log.csv", "--set", "exprot.k=5"], "no setting exprot. Did you mean export?"),
        (["run", "log.csv", "--model", "lightgnc"], "no model 'lightgnc'. Did you mean lightgcn?"),
        (["run", "log.csv", "--until", "trian"], "Did you mean train?"),
        (["run", "log.csv", "--config", "absent.yaml"], "Cannot read the config file"),
        (["run", "log.csv", "--workspace", "empty.csv"], "Cannot use"),
        (["run", "plain.csv", "--model", "sage", "--set", "task=rating"], "needs ratings, and the log has none"),
        (["run", "plain.csv", "--model", "bias"], "needs ratings"),
        (["recommend", "u001"], "no published release"),
        (["predict", "log.csv", "--output", "log.csv"], "Cannot write to log.csv"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_heavy_work(arguments, message, log, tmp_path):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "junk.csv").write_bytes(bytes(range(128, 256)))
    make_log(make_two_cluster_ratings()).write_csv(tmp_path / "plain.csv")
    result = run_cli_with_import_trace(*arguments, "--json", cwd=tmp_path)
    assert (result.returncode, result.json["status"], len(result.messages)) == (2, "failed", 1)
    assert message in result.messages[0] and not PIPELINE_PACKAGES & result.imported
    assert not (tmp_path / "workspace").exists()


def test_failed_data_checks_exit_3(log, tmp_path):
    pl.read_csv(log).with_columns(quantity=-1).write_csv(log)
    result = run_cli("run", log, "--json", cwd=tmp_path)
    assert (result.returncode, result.json["status"], result.json["stages"][-1]["name"]) == (3, "failed", "validate")
    assert "No valid row is left" in Path(result.json["report"]).read_text()
    assert "No valid row is left" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.layer=2", "no setting model.layer. Did you mean layers?"),
        ("input.columns.usr=a", "no setting input.columns.usr. Did you mean user?"),
        ("validate.scale=5", "no setting validate.scale"),
        ("export.k=0", "export.k=0: it should be greater than or equal to 1"),
        ("model.temperature=hot", r"model.temperature='hot': it should be a valid number.*, or 'auto'"),
        ("model.learning_rate=.nan", "finite"),
        ("model=lightgcn", "section of keys"),
        ("task=rating", "lr-gccf does not do the rating task"),
        ("export.k", "section.key=value"),
    ],
)
def test_invalid_setting_error_names_the_key_and_the_fix(assignment, message):
    with pytest.raises(UsageError, match=message):
        load_settings(None, {"model.name": "lr-gccf"}, parse_assignments([assignment]))


def test_overrides_take_precedence_over_the_file_and_keep_the_rest_of_their_section(tmp_path):
    (tmp_path / "a.yaml").write_text("export: {k: 7, similar: 3}\nvalidate:\nmodel: {name: lr-gccf}\n")
    assignments = ["export.k=9", "model.learning_rate=1e-3", "input.separator=|", "input.time_format=%d/%m/%Y"]
    settings = load_settings(tmp_path / "a.yaml", parse_assignments(assignments))
    assert (settings.export.k, settings.export.similar, settings.model.learning_rate) == (9, 3, 0.001)
    assert (settings.input.separator, settings.input.time_format) == ("|", "%d/%m/%Y")
    assert type(settings).model_validate_json(settings.model_dump_json()) == settings
