"""The context in which a stage runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import polars as pl

from recpipe.base.stages import STAGES
from recpipe.schemas.stage_results import StageResult
from recpipe.store.artifact import Artifact
from recpipe.store.runs.records import Phase, StageRecord
from recpipe.store.runs.results import RunResult, record_result
from recpipe.store.workspace import ArtifactRef, Workspace

if TYPE_CHECKING:
    import torch


_recorded_steps: ContextVar[tuple[list[StageRecord], ...]] = ContextVar("recorded_steps", default=())


@contextmanager
def collect_steps() -> Iterator[list[StageRecord]]:
    """Yield a list that receives each step recorded in the block. Blocks may be nested."""
    steps: list[StageRecord] = []
    with _recorded_steps.set((*_recorded_steps.get(), steps)):
        yield steps


class StopRun(Exception):
    """The next stage lies past `until`."""


@dataclass(frozen=True)
class DaskClusterConfig:
    address: str  # of the scheduler
    timeout_seconds: float  # how long the cluster may have no worker


@dataclass(frozen=True)
class RunContext:
    """A run's options, as JSON-compatible values that can be sent to a worker."""

    root: str  # the workspace's path or URL
    run_id: str
    seed: int
    requested_device: str
    until: str | None = None
    force: tuple[str, ...] = ()
    publish: bool = False
    as_of: str | None = None
    scheduled: bool = False
    accept: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    phase: Phase = "evaluate"
    cluster: DaskClusterConfig | None = None
    history_length: int | None = None  # entries in the release history when the run began

    @property
    def workspace(self) -> Workspace:
        return Workspace.from_path(self.root)

    @property
    def device(self) -> torch.device:
        from recpipe.kernels.runtime import choose_device  # imports torch, which the data stages do not need

        return choose_device(self.requested_device)

    def open_artifact(self, ref: ArtifactRef) -> Artifact:
        return self.workspace.open_artifact(ref)

    def read_table(self, ref: ArtifactRef) -> pl.DataFrame:
        assert ref.table
        return self.open_artifact(ref).read_table(ref.table)

    def get_result[R: StageResult](self, ref: ArtifactRef[R]) -> R:
        return cast(R, self.open_artifact(ref).get_result(StageResult.types[ref.result_type]))

    def includes_stage(self, stage: str) -> bool:
        """Return whether `until` lets `stage` run. For this purpose the whole refit belongs to `export`."""
        stage = "export" if self.phase == "refit" else stage
        return self.until is None or STAGES.index(stage) <= STAGES.index(self.until)

    def stop_if_excluded(self, stage: str) -> None:
        if not self.includes_stage(stage):
            raise StopRun

    def record_result(self, result: RunResult) -> None:
        if isinstance(result, StageRecord):
            for steps in _recorded_steps.get():
                steps.append(result)
        record_result(self.workspace, self.run_id, result)

    def record_skip(self, stage: str, reason: str) -> None:
        self.record_result(StageRecord(stage, self.phase, False, 0.0, None, f"skipped: {reason}"))
