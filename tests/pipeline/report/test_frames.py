"""Runs, artifacts and releases as data frames, and their display in a notebook."""

import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import recpipe
from recpipe.report.run_listing import list_distinguishing_settings
from recpipe.store.runs.records import edit_run_record
from recpipe.store.workspace import Workspace


def test_list_runs_has_a_row_for_each_run_with_its_metrics_and_settings(runs):
    frame = recpipe.list_runs(runs.workspace)
    records = [runs.repeated, runs.failed, runs.held, runs.exact, runs.trained]
    assert frame.select("run_id", "status", "recall@20", "report").rows() == [
        (record.run_id, record.status, record.metrics.get("recall@20"), record.report) for record in records
    ]
    assert frame.filter("current")["run_id"].to_list() == [runs.exact.run_id]
    assert frame["started"].dt.to_string("%Y%m%d-%H%M").to_list() == [record.run_id[:13] for record in records]
    assert "model.rank=4" in frame["settings"][-1] and "model.rank=4" not in frame["settings"][0]


def test_runs_shows_tags_and_only_the_settings_that_differ_between_runs(runs, workspace_copy, invoke_cli, monkeypatch):
    monkeypatch.setattr("recpipe.cli.tables._LOG_WIDTH", 2000)
    with edit_run_record(Workspace(workspace_copy), runs.trained.run_id) as record:
        record.tags = ["first", "<b>"]
    output = invoke_cli("runs", workspace=workspace_copy)
    (line,) = (line for line in output.splitlines() if runs.trained.run_id in line)
    assert "first, <b>" in line and "model.rank=4" in line and "split.method" not in output
    assert recpipe.list_runs(workspace_copy)["tags"].to_list() == [[], [], [], [], ["first", "<b>"]]


def test_listed_settings_are_truncated_and_omit_those_that_the_method_implies():
    summary = {"method": "galore", "settings": ["augment.method=galore", "seed=1", "export.block=" + "x" * 100]}
    assert list_distinguishing_settings([summary]) == [["seed=1", "export.block=" + "x" * 46 + "…"]]


def test_read_artifact_returns_every_table_of_the_evaluated_fit(runs):
    for stage, directory in runs.trained.artifacts.items():
        for path in Path(directory).glob("*.parquet"):
            assert recpipe.read_artifact(stage, path.stem, runs.trained, runs.workspace).equals(pl.read_parquet(path))


def test_read_artifact_reads_the_refit_the_spectrum_and_the_export(runs):
    def read_table(stage, table, **options):
        return recpipe.read_artifact(stage, table, runs.trained.run_id[-7:], runs.workspace, **options)

    assert read_table("graph", "edges").height == read_table("split", "train").height
    assert read_table("graph", "edges", refit=True).height == read_table("validate", "clean").height
    assert not read_table("graph", "eigenvalues").equals(read_table("graph", "eigenvalues", refit=True))
    assert read_table("export", "recommendations").equals(
        pl.read_parquet(f"{runs.trained.release}/recommendations.parquet")
    )


@pytest.mark.parametrize(
    ("stage", "table", "options", "message"),
    [
        ("trian", "history", {}, "no stage 'trian'. Choose from ingest, validate"),
        ("validate", "check", {}, "no table 'check'. Its tables are: checks, clean, quarantine"),
        ("impute", "imputed", {}, "was skipped: only the rating task"),
        ("split", "train", {"refit": True}, "The refit of run .* has no stage 'split'. Choose from impute, graph"),
        ("split", "train", {"run": "absent"}, "no run 'absent'. Choose from"),
    ],
)
def test_read_artifact_errors_list_the_valid_names(stage, table, options, message, runs):
    with pytest.raises(recpipe.UsageError, match=message):
        recpipe.read_artifact(stage, table, workspace=runs.workspace, **options)


def test_read_artifact_rejects_damaged_and_pruned_tables(workspace_copy):
    for path in workspace_copy.glob("artifacts/split/*/test.parquet"):
        path.write_bytes(b"damaged")
    with pytest.raises(recpipe.UsageError, match="missing or damaged"):
        recpipe.read_artifact("split", "test", workspace=workspace_copy)
    shutil.rmtree(workspace_copy / "artifacts")
    with pytest.raises(recpipe.UsageError, match="has been pruned"):
        recpipe.read_artifact("split", "train", workspace=workspace_copy)


def test_release_read_table_returns_any_table_and_lists_them_on_error(runs):
    release = recpipe.load(runs.workspace)
    for name in ("segments", "model/graph/users"):
        assert release.read_table(name).equals(pl.read_parquet(f"{runs.exact.release}/{name}.parquet"))
    with pytest.raises(recpipe.UsageError, match=r"no table 'segment'.*recommendations.*segments"):
        release.read_table("segment")


def test_records_and_releases_display_briefly_and_escape_html(runs):
    record = replace(runs.exact, tags=[runs.markup_text])
    for value in (record, recpipe.load(runs.workspace)):
        assert len(repr(value)) < 130 and f"run_id='{record.run_id}'" in repr(value)
        assert f">{round(record.metrics['recall@20'], 4)}</td>" in value._repr_html_()
    assert "&lt;script&gt;" in record._repr_html_() and "<script>" not in record._repr_html_()
    assert "enough_valid_rows" in runs.failed._repr_html_()
