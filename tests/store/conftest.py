import pytest

from recpipe.store.artifact import Artifact
from recpipe.store.runs.records import RunRecord, StageRecord, save_run
from recpipe.store.workspace import Workspace


@pytest.fixture
def store(tmp_path):
    workspace = Workspace(tmp_path / "work [space]")
    workspace.create_layout()
    return workspace


@pytest.fixture
def add_release(store):
    """Write a run's record, artifact and release, record `action` for the release, and return the run id."""
    numbers = iter(range(10**6))

    def add_release(action="publish"):
        number = next(numbers)
        run_id, artifact = f"20240101-{number:06}-000abcd", f"artifacts/train/{number:020x}"
        for location in (f"releases/{run_id}", artifact):
            (store.root / location).mkdir(parents=True)
            (store.root / location / "table.parquet").write_text(run_id)
            Artifact.write_manifest(store.root / location, {"run_id": run_id})
        save_run(store, RunRecord(run_id, "published", stages=[StageRecord("train", "refit", False, 1, artifact)]))
        if action:
            store.record_release_action(action, run_id)
        return run_id

    return add_release
