import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recpipe
from recpipe.base.errors import UsageError
from recpipe.schemas.tables import TABLES, cast_to_schema
from recpipe.store import hashing
from tests.support import list_rebuilt_stages, read_stage_table


def get_rebuilt_names(record):
    return {name for name, _ in list_rebuilt_stages(record)}


def test_only_the_stages_that_depend_on_a_change_are_rerun(run, log, tmp_path):
    first = run()
    assert get_rebuilt_names(first) == {
        "ingest",
        "validate",
        "split",
        "graph",
        "train",
        "cluster",
        "evaluate",
        "export",
    }

    rerun = run()
    assert (list_rebuilt_stages(rerun), rerun.status, rerun.release, rerun.metrics) == (
        [],
        "published",
        first.release,
        first.metrics,
    )
    assert rerun.run_id != first.run_id

    shorter = run({"export.k": 3})
    assert get_rebuilt_names(shorter) == {"export"}
    assert recpipe.load(Path(shorter.release).parent.parent).recommend("u000").height == 3
    assert get_rebuilt_names(run({"evaluate.k": 5})) == {"evaluate"}
    assert get_rebuilt_names(run({"model.layers": 1})) == {"train", "cluster", "evaluate", "export"}
    assert get_rebuilt_names(run(force="train")) == {"train"}

    pl.read_csv(log).write_parquet(tmp_path / "log.parquet")
    assert get_rebuilt_names(run(interactions=tmp_path / "log.parquet")) == {"ingest", "validate"}
    assert get_rebuilt_names(run(interactions=pl.read_csv(log).sample(fraction=1, shuffle=True, seed=0))) == {
        "ingest",
        "validate",
    }


def test_changed_content_with_the_same_size_and_mtime_misses_the_cache(run, log):
    run(until="graph")
    before = log.stat()
    log.write_text(log.read_text().replace("i001", "i999"))
    os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "i999" in read_stage_table(run(until="graph"), "graph", "items")["item"]


def test_missing_and_damaged_artifacts_are_rebuilt_and_nothing_else(run):
    def flip_a_byte(directory):
        data = bytearray((directory / "embeddings.parquet").read_bytes())
        data[len(data) // 2] ^= 1
        (directory / "embeddings.parquet").write_bytes(data)

    def edit_hyperparameters(directory):
        (directory / "manifest.json").write_text(
            (directory / "manifest.json").read_text().replace('"epochs": ', '"epochs": 1')
        )

    first = run()
    directory = Path(next(stage.artifact for stage in first.stages if stage.name == "train"))
    for damage in (
        shutil.rmtree,
        flip_a_byte,
        edit_hyperparameters,
        lambda directory: (directory / "history.parquet").unlink(),
    ):
        damage(directory)
        record = run()
        assert (list_rebuilt_stages(record), record.release) == ([("train", "evaluate")], first.release)


def test_changed_code_reruns_the_stages(run, monkeypatch):
    run(until="split")
    monkeypatch.setattr(hashing, "hash_source", lambda: "another version")
    assert get_rebuilt_names(run(until="split")) == {"ingest", "validate", "split"}


def test_an_upgrade_of_a_data_library_reruns_the_stages(run, monkeypatch):
    run(until="split")
    versions = hashing.get_library_versions()
    assert {"polars", "pyarrow", "great-expectations", "pandas", "fastexcel"} <= versions.keys()
    monkeypatch.setattr(hashing, "get_library_versions", lambda: versions | {"polars": "another version"})
    assert get_rebuilt_names(run(until="split")) == {"ingest", "validate", "split"}


def test_the_source_hash_follows_symlinks_at_any_depth(tmp_path, monkeypatch):
    (source := tmp_path / "tasks/nested/deeper/module.py").parent.mkdir(parents=True)
    (package := tmp_path / "recpipe").mkdir()
    (package / "tasks").symlink_to(tmp_path / "tasks")
    monkeypatch.setattr(hashing, "_PACKAGE_DIRECTORY", package)
    source.write_text("old")
    old_hash = hashing.hash_source.__wrapped__()
    source.write_text("new")
    assert hashing.hash_source.__wrapped__() != old_hash


@pytest.mark.parametrize("edited", ["deployments.py", "models/lightgcn/model.py", "tasks/train.py", "schemas/model.py"])
def test_the_source_hash_covers_every_package(edited, tmp_path):
    package = shutil.copytree(Path(recpipe.__file__).parent, tmp_path / "recpipe")
    script = [sys.executable, "-c", "from recpipe.store import hashing; print(hashing.hash_source())"]
    assert subprocess.check_output(script, cwd=tmp_path, text=True).strip() == hashing.hash_source()
    with (package / edited).open("a") as file:
        file.write("\n")
    assert subprocess.check_output(script, cwd=tmp_path, text=True).strip() != hashing.hash_source()


def test_every_file_has_its_schema_and_every_manifest_a_format(run, workspace):
    run(model="bias")
    files = list(workspace.glob("artifacts/*/*/*.parquet"))
    assert {path.parent.parent.name for path in files} == set(TABLES) - {"augment"}  # which has its own test
    for path in files:
        assert pq.read_schema(path).equals(TABLES[path.parent.parent.name][path.stem]), path
    assert {json.loads(path.read_text())["format"] for path in workspace.rglob("manifest.json")} == {1}


@pytest.mark.parametrize(
    "columns", [{"user": [1]}, {"customer": ["a"]}, {"user": ["a", None]}, {"user": ["a"], "x": [1]}]
)
def test_a_table_that_breaks_its_schema_is_not_written(columns):
    with pytest.raises(TypeError, match="schema"):
        cast_to_schema(pa.table(columns), TABLES["graph"]["users"])


def test_a_workspace_can_be_moved_but_one_from_a_newer_version_is_refused(run, workspace, tmp_path):
    run(model="popular")
    moved = workspace.rename(tmp_path / "elsewhere")
    record = run(model="popular", workspace=moved)
    assert list_rebuilt_stages(record) == [] and record.release.startswith(str(moved))

    path = Path(record.release, "manifest.json")
    manifest = json.loads(path.read_text()) | {"format": 2}
    del manifest["checksum"]
    path.write_text(json.dumps(manifest | {"checksum": hashing.hash_json(manifest)}))
    with pytest.raises(UsageError, match="newer recpipe"):
        recpipe.load(moved)
