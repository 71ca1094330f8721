"""A damaged `current.json` or `run.json`, and the retention that `prune` applies, on fake releases."""

import json

import pytest
from typer.testing import CliRunner

from recpipe.base.errors import UsageError
from recpipe.cli.main import app
from recpipe.store.releases.actions import roll_back_release
from recpipe.store.runs.records import RunRecord, edit_run_record, load_run
from recpipe.store.runs.tracking import track_run

DAMAGED_CONTENTS = [None, "", '{"rele', "{}", "[]", '{"release": null}', '{"release": 7}', '{"release": "unknown"}']


def invoke_command(store, *arguments):
    return CliRunner().invoke(app, [*arguments, "--workspace", str(store.root)])


def damage_current(store, content):
    path = store.root / "current.json"
    path.unlink() if content is None else path.write_text(content)


def read_current(store):
    return json.loads((store.root / "current.json").read_text())["release"]


@pytest.mark.parametrize("content", DAMAGED_CONTENTS)
def test_a_damaged_current_json_is_restored_from_the_history(content, store, add_release, caplog):
    first, second, _ = add_release(), add_release(), add_release()
    roll_back_release(store)
    add_release("hold")
    damage_current(store, content)
    assert [release.metadata["run_id"] for release in store.iter_published_releases()] == [second, first]
    assert "current.json is" in caplog.text

    with track_run(store, RunRecord("next"), publishes=True):
        assert read_current(store) == load_run(store, "next").previous == second
    assert second in load_run(store, "next").warnings[0]
    damage_current(store, content)
    assert roll_back_release(store) == read_current(store) == first


def test_recovery_skips_a_logged_publish_whose_run_failed(store, add_release):
    first, second = add_release(), add_release()
    with edit_run_record(store, second) as record:
        record.status = "failed"
    damage_current(store, "")
    assert store.history.get_lineage() == [first]


@pytest.mark.parametrize("fault", ["damaged last line", "killed run"])
def test_an_ambiguous_history_stops_runs_and_pruning_until_a_promotion(fault, store, add_release):
    first, second, third = add_release(), add_release(), add_release()
    if fault == "killed run":
        with edit_run_record(store, third) as record:
            record.status = "running"
    else:
        (path := store.root / "history.jsonl").write_bytes(path.read_bytes()[:-20])
    damage_current(store, "")
    with (
        pytest.raises(UsageError, match=f"releases promote.*{third}"),
        track_run(store, RunRecord("a"), publishes=True),
    ):
        pass
    assert invoke_command(store, "prune", "--keep", "1").exit_code == 2
    assert invoke_command(store, "releases", "promote", third).exit_code == 0
    assert store.history.get_lineage() == [third, second, first]


def test_a_first_publish_that_was_interrupted_leaves_no_current_release(store, add_release):
    with edit_run_record(store, add_release()) as record:
        record.status = "running"
    damage_current(store, None)
    assert store.history.get_current() is None


@pytest.mark.parametrize(
    ("runs", "expected_count"),
    [
        ([(True, 9), (False, 7), (False, 1)], 9),
        ([(True, 9), (True, 2), (False, 7)], 2),
        ([(False, 9), (False, 7)], 9),
    ],
)
def test_an_ad_hoc_run_does_not_lower_the_retention(runs, expected_count, store, add_release):
    run_ids = [add_release() for _ in range(10)]
    for run_id, (scheduled, release_count) in zip(run_ids[-len(runs) :], runs, strict=True):
        with edit_run_record(store, run_id) as record:
            record.scheduled, record.settings = scheduled, {"retention": {"releases": release_count, "runs": 1}}
    for _ in range(2):
        assert invoke_command(store, "prune").exit_code == 0
        assert len(list(store.root.glob("releases/*"))) == expected_count


@pytest.mark.parametrize(
    "changes",
    [
        {"format": "1"},
        {"run_id": None},
        {"status": 3},
        {"stages": None},
        {"stages": [7]},
        {"stages": [{"name": "train"}]},
        {"findings": [{}]},
        {"warnings": None},
        {"metrics": {"recall@20": "high"}},
        {"metrics": {"recall@20": 0.1}, "settings": {}},
        {"settings": {"model": "ease"}},
        {"settings": {"retention": {"releases": 0}}},
        {"live": {"users": 3}},
        {"search": {"winner": "ease"}},
    ],
    ids=json.dumps,
)
def test_a_malformed_run_record_is_ignored_with_a_warning(changes, store, add_release, caplog):
    _, malformed, last = add_release(), add_release(), add_release()
    path = store.root / "runs" / malformed / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    for command in ("runs", "releases", "prune", "rollback"):
        assert invoke_command(store, command).exit_code == 0
    assert load_run(store, malformed) is None and load_run(store, last)
    assert caplog.text.count(f"run {malformed} is ignored") == 1


def test_unknown_keys_of_a_run_record_are_ignored(store, add_release):
    expected = load_run(store, run_id := add_release())
    document = json.loads((path := store.root / "runs" / run_id / "run.json").read_text())
    document["stages"][0]["unknown"] = document["unknown"] = 1
    path.write_text(json.dumps(document))
    assert load_run(store, run_id) == expected
