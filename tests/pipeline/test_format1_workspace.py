"""A workspace written by commit 108c22b opens completely. `format1/generate.py` describes its contents.

Only the public API, the CLI and the documented files are used, so these tests survive changes of the internals.
"""

import json
import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import recpipe
from recpipe.cli.main import app

ARCHIVE = Path(__file__).parent / "format1" / "workspace.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))
RUN_IDS = EXPECTED["run_ids"]
NEXT_RUN_SETTINGS = {
    "task": "ranking",
    "input.items": "items.csv",
    "split.method": "time",
    "cluster.method": "none",
    "graph.half_life_days": "none",
    "graph.weighting": "binary",
    "export.k": 10,
}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "workspace"


def run_command(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def run_next_day():
    """Return the run's record, and its gate results by check name."""
    record = recpipe.run("next_events.csv", model="ease", settings=NEXT_RUN_SETTINGS)
    return record, {result.check: result for result in record.findings if result.stage == "export"}


def select_keys(rows, expected_rows):
    """Later versions may add keys."""
    return [{key: row[key] for key in expected_rows[0]} for row in rows]


@pytest.mark.parametrize("name", EXPECTED["queries"])
def test_release_returns_the_stored_results(name, workspace):
    release = recpipe.load(workspace / "releases" / RUN_IDS[name])
    pairs = pl.DataFrame({"user": ["u1", "u2", "u2", "unknown"], "item": ["i5", "i6", "i7", "i5"]})
    queries = {
        "recommend": lambda: release.recommend(["u1", "u2", "unknown"], 3),
        "explain": lambda: release.recommend("u1", 3, explain=True),
        "items": lambda: release.recommend(items=["i1", "i5"], k=3),
        "similar": lambda: release.similar("i5"),
        "predict": lambda: release.predict(pairs),
    }
    for query, expected_rows in EXPECTED["queries"][name].items():
        actual = pl.DataFrame(select_keys(queries[query]().to_dicts(), expected_rows))
        assert_frame_equal(actual, pl.DataFrame(expected_rows), rel_tol=1e-4, abs_tol=1e-5)


@pytest.mark.parametrize("command", ["runs", "releases"])
def test_listing_is_unchanged(command):
    assert select_keys(run_command(command), EXPECTED[command]) == EXPECTED[command]


def test_every_run_can_be_reported_inspected_and_compared(workspace):
    for run in EXPECTED["runs"]:
        run_id = run["run_id"]
        (workspace / "runs" / run_id / "report.html").unlink()
        assert run_id in Path(run_command("report", run_id)["report"]).read_text()
        assert run_command("inspect", "--run", run_id)["status"] == run["status"]
        assert run_command("diff", run_id, "current")["b"] == RUN_IDS["current"]
    assert "embeddings" in json.dumps(run_command("inspect", "train", "--run", RUN_IDS["galore"]))
    differences = run_command("diff", "current", RUN_IDS["held"])["settings"]
    assert {"setting": "model.name", "a": "ease", "b": "popular"} in differences


def test_rollback_follows_the_stored_history_and_a_held_release_can_be_promoted():
    assert recpipe.load().run_id == RUN_IDS["current"]
    for name in ("unknown_settings", "auto"):
        assert run_command("rollback")["current"] == RUN_IDS[name] == recpipe.load().run_id
    run_command("releases", "promote", RUN_IDS["held"])
    assert recpipe.load().run_id == RUN_IDS["held"]
    assert run_command("rollback")["current"] == RUN_IDS["auto"]


def test_prune_keeps_the_releases_to_roll_back_to(workspace):
    run_command("rollback")  # to the release whose stored settings are invalid
    assert f"releases/{RUN_IDS['lgcf']}" in run_command("prune", "--keep", "2")["removed"]
    assert all((workspace / "pruned" / RUN_IDS[name] / "manifest.json").is_file() for name in ("pruned", "lgcf"))
    assert run_command("rollback")["current"] == RUN_IDS["auto"]
    assert recpipe.load().recommend("u1", 3).height == 3


def test_prune_removes_user_ids_and_their_sketches_from_stored_manifests(workspace):
    def read_profile(directory, name):
        return json.loads((workspace / directory / RUN_IDS[name] / "manifest.json").read_text())["notes"]["profile"]

    originals = {"pruned": read_profile("pruned", "pruned"), "lgcf": read_profile("releases", "lgcf")}
    run_command("prune", "--keep", "2")
    for name, original in originals.items():
        assert set(original["sketches"]) == {"user", "item", "pair", "swapped"} and original["busiest"]["user"][0]
        profile = read_profile("pruned", name)
        assert profile["sketches"] == {"item": original["sketches"]["item"]}
        assert profile["busiest"]["user"] == ["", original["busiest"]["user"][1]]


def test_next_run_is_gated_against_the_stored_release():
    run_command("rollback")  # to the release whose stored settings are invalid
    record, results = run_next_day()
    assert (record.status, record.live["release"]) == ("published", RUN_IDS["unknown_settings"])
    assert all(results[check].passed for check in ("live", "lost_users", "churn", "refit"))
    assert "volume" in {result.check for result in record.findings}
    assert run_command("rollback")["current"] == RUN_IDS["unknown_settings"]


@pytest.mark.parametrize(
    ("name", "damaged_file", "expected_failures"),
    [
        ("current", "similar_items.parquet", []),
        ("current", "model/graph/manifest.json", ["live"]),
        ("current", "recommendations.parquet", ["live", "lost_users", "churn"]),
        ("current", "manifest.json", ["live", "lost_users", "churn"]),
        ("bias", "similar_items.parquet", []),
        ("bias", "model/train/weights.parquet", ["live"]),
    ],
)
def test_a_damaged_file_fails_exactly_the_checks_that_read_it(name, damaged_file, expected_failures, workspace):
    run_command("releases", "promote", RUN_IDS[name])
    (workspace / "releases" / RUN_IDS[name] / damaged_file).write_bytes(b"damaged")
    record, results = run_next_day()
    blocked_checks = [check for check in ("live", "lost_users", "churn") if check in results]
    assert [check for check in blocked_checks if damaged_file in results[check].detail] == expected_failures
    assert record.status == ("held" if expected_failures else "published")
    assert {"lost_users", "churn"} <= set(results) and bool(record.live) == ("live" not in expected_failures)
