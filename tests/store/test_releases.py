"""The history, rollback, promotion and pruning, on fake releases."""

import errno
import json
import random
import threading

import pytest
from typer.testing import CliRunner

from recpipe.base.errors import UsageError
from recpipe.cli.main import app
from recpipe.store import release_history
from recpipe.store.releases.actions import list_releases, promote_release, roll_back_release
from recpipe.store.releases.retention import prune_workspace
from recpipe.store.runs import records
from recpipe.store.runs.records import RunRecord, edit_run_record, load_run
from recpipe.store.runs.tracking import track_run
from recpipe.store.settings import RetentionSettings


def list_published_ids(store):
    return [release.metadata["run_id"] for release in store.iter_published_releases()]


def list_statuses(store):
    return [row["status"] for row in list_releases(store)]


def list_names(store, pattern):
    return sorted(path.name for path in store.root.glob(f"{pattern}/*"))


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_rollback_follows_the_lineage_and_promote_accepts_any_release(store, add_release):
    first, second, held, unpublished, third = (
        add_release(),
        add_release(),
        add_release("hold"),
        add_release(None),
        add_release(),
    )
    assert list_statuses(store) == ["current", "unpublished", "held", "superseded", "superseded"]
    assert [roll_back_release(store), roll_back_release(store)] == [second, first]
    with pytest.raises(UsageError, match="no earlier"):
        roll_back_release(store)
    with pytest.raises(UsageError, match="releases promote"):
        roll_back_release(store, unpublished)
    promote_release(store, held)
    assert list_published_ids(store) == [held, first]
    assert list_statuses(store) == ["rolled back", "unpublished", "current", "rolled back", "superseded"]
    with pytest.raises(UsageError, match=f"no release '../x'.*{third}"):
        promote_release(store, "../x")
    actions = [json.loads(line)["action"] for line in (store.root / "history.jsonl").read_text().splitlines()]
    assert actions == ["publish", "publish", "hold", "publish", "rollback", "rollback", "promote"]


def test_a_damaged_release_never_becomes_current(store, add_release):
    first, second, third = add_release(), add_release(), add_release()
    (store.root / "releases" / second / "table.parquet").write_text("")
    for switch_release in (promote_release, roll_back_release):
        with pytest.raises(UsageError, match="damaged"):
            switch_release(store, second)
    assert store.history.get_current() == third and roll_back_release(store) == first


@pytest.mark.parametrize("seed", range(3))
def test_lineage_equals_a_reference_stack_when_switches_are_interrupted(seed, store, add_release, monkeypatch):
    rng, stack = random.Random(seed), [add_release()]
    for _ in range(25):
        run_id, action = add_release(None), rng.choice(["publish", "publish", "hold", "rollback", "interrupted"])
        if action == "interrupted":
            with monkeypatch.context() as patch, pytest.raises(OSError):
                patch.setattr(release_history, "encode_json", raise_disk_full)
                store.record_release_action("publish", run_id)
        elif action != "rollback":
            store.record_release_action(action, run_id)
            stack += [run_id] * (action == "publish")
        elif len(stack) > 1:
            del stack[stack.index(roll_back_release(store, rng.choice(stack[:-1]))) + 1 :]
        assert list_published_ids(store) == stack[::-1]


def test_a_workspace_with_no_log_or_a_damaged_line_still_rolls_back(store, add_release):
    first = add_release()
    (store.root / "history.jsonl").write_text('{"time": "20')
    assert list_published_ids(store) == [first]
    add_release()
    assert roll_back_release(store) == first


def test_pruning_retains_rollback_targets_and_the_manifests_of_older_releases(store, add_release):
    published_ids, held = [add_release() for _ in range(5)], [add_release("hold") for _ in range(3)]
    for unrelated_path in ("releases/v1.0", "artifacts/build/output", "runs/experiment"):
        (store.root / unrelated_path).mkdir(parents=True)
    retention = RetentionSettings(releases=2, runs=6)
    planned_paths = prune_workspace(store, retention, dry_run=True)
    assert all(path.exists() for path in planned_paths) and prune_workspace(store, retention) == planned_paths
    assert list_names(store, "releases") == [*published_ids[-2:], *held[-2:], "v1.0"]
    assert list_names(store, "runs") == [*published_ids[2:], *held, "experiment"]
    assert sorted(list_names(store, "artifacts/*")) == [*(f"{number:020x}" for number in (4, 6, 7)), "output"]
    assert list_names(store, "pruned/*") == ["manifest.json"] * 3 and not list(store.root.glob("tmp/*/"))
    assert list_published_ids(store) == published_ids[::-1] and not prune_workspace(store, retention)
    assert roll_back_release(store) == published_ids[3]
    with pytest.raises(UsageError, match="no earlier"):
        roll_back_release(store)


def test_pruning_retains_an_old_current_release_and_a_running_run_and_rollback_does_not_wait(store, add_release):
    run_ids = [add_release() for _ in range(4)]
    with track_run(store, RunRecord(run_ids[1]), publishes=True):
        rollback_thread = threading.Thread(target=roll_back_release, args=(store, run_ids[0]))
        rollback_thread.start(), rollback_thread.join(30)
        prune_workspace(store, RetentionSettings(releases=1, runs=1))
        assert list_names(store, "releases") == list_names(store, "runs") == [run_ids[0], run_ids[1], run_ids[3]]
        assert len(list_names(store, "artifacts/*")) == 4
    assert store.find_artifact(store.get_current_location()) and store.history.get_current() == run_ids[0]


def test_a_run_that_fails_before_its_release_is_current_is_recorded_as_failed(store, add_release):
    run_id = add_release(None)
    with pytest.raises(OSError), track_run(store, RunRecord(run_id), publishes=True):
        with edit_run_record(store, run_id) as record:
            record.status, record.release = "published", f"releases/{run_id}"
        raise_disk_full()
    assert (load_run(store, run_id).status, load_run(store, run_id).release) == ("failed", None)


def test_a_failure_that_a_full_disk_left_unrecorded_is_recorded_by_the_next_run(store, monkeypatch):
    with pytest.raises(ValueError), monkeypatch.context() as patch, track_run(store, RunRecord("a"), publishes=True):
        patch.setattr(records, "save_run", raise_disk_full)
        raise ValueError
    with track_run(store, RunRecord("b"), publishes=True):
        assert load_run(store, "a").status == "failed"


def test_the_commands_print_json_and_reject_a_directory_that_is_not_a_workspace(store, add_release, tmp_path):
    def invoke_command(*arguments, workspace=store.root):
        return CliRunner().invoke(app, [*arguments, "--workspace", str(workspace), "--json"])

    first, second, held = add_release(), add_release(), add_release("hold")
    assert [row["release"] for row in json.loads(invoke_command("releases").stdout)] == [held, second, first]
    assert json.loads(invoke_command("releases", "promote", held).stdout)["previous"] == second
    assert json.loads(invoke_command("rollback").stdout)["current"] == second
    assert f"releases/{first}" in json.loads(invoke_command("prune", "--keep", "1").stdout)["removed"]
    assert "rolled back" in CliRunner().invoke(app, ["releases", "--workspace", str(store.root), "list"]).stdout
    for command in (["releases"], ["releases", "promote", held], ["rollback"], ["prune"]):
        assert invoke_command(*command, workspace=tmp_path / "typo").exit_code == 2
    assert not (tmp_path / "typo").exists()
