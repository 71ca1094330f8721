"""Looks up a run's steps, and opens the artifacts that they wrote."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from recpipe.base.errors import UsageError
from recpipe.store.artifact import Artifact
from recpipe.store.runs.records import Phase, RunRecord, StageRecord, load_run
from recpipe.store.workspace import Workspace

if TYPE_CHECKING:
    import polars as pl

ITEM_COLUMNS = ("item", "similar_item", "other_item", "neighbour")  # the columns of any table that hold item ids


@dataclass(frozen=True)
class RunArtifacts:
    workspace: Workspace
    record: RunRecord
    user_checks: frozenset[str] = frozenset()  # expectations whose observed and allowed values can be user ids

    def list_steps(self, stage: str) -> list[StageRecord]:
        return [step for step in self.record.stages if step.name == stage]

    def find_step(self, stage: str, phase: Phase = "evaluate") -> StageRecord | None:
        """Return the step of `stage` that produced the model of `phase` or, without one, the stage's last step."""
        steps = self.list_steps(stage)[::-1]
        steps = [step for step in steps if step.phase == phase] or steps
        selected_steps = [step for step in steps if step.artifact and step.artifact == self.record.artifacts.get(stage)]
        main_steps = [step for step in steps if not _is_helper(step)]
        return next(iter(selected_steps or main_steps or steps), None)

    def require_step(self, stage: str, refit: bool) -> StageRecord:
        """Like `find_step`, but raise a `UsageError` that lists the run's stages if there is no such step."""
        step = self.find_step(stage, "refit" if refit else "evaluate")
        if step and (step.phase == "refit" or not refit):
            return step
        names = dict.fromkeys(step.name for step in self.record.stages if step.phase == "refit" or not refit)
        subject = f"{'The refit of run' if refit else 'Run'} {self.record.run_id}"
        advice = f"Choose from {', '.join(names)}." if names else "It has none."
        raise UsageError(f"{subject} has no stage {stage!r}. {advice}")

    def list_helper_steps(self, step: StageRecord) -> list[StageRecord]:
        """Return the helper steps of the same stage and phase: first those that the model read, then the latest."""
        model_inputs = self.list_lineage(self.find_step("train", step.phase))
        steps = [*model_inputs, *reversed(self.record.stages)]
        return [other for other in steps if (other.name, other.phase) == (step.name, step.phase) and _is_helper(other)]

    def list_lineage(self, step: StageRecord | None) -> list[StageRecord]:
        """Return `step` and its transitive inputs, one step for each artifact, latest first."""
        locations, steps_by_location = {step.artifact} if step else set(), {}
        for earlier_step in reversed(self.record.stages):
            if earlier_step.artifact and earlier_step.artifact in locations:
                locations.update(earlier_step.inputs)
                steps_by_location[earlier_step.artifact] = earlier_step
        return list(steps_by_location.values())

    def open_location(self, location: str | None) -> Artifact | None:
        """Return None if `location` is None or has been pruned."""
        return Artifact.from_path(self.workspace.root / location) if location else None

    def open_stage(self, stage: str) -> Artifact | None:
        step = self.find_step(stage)
        return self.open_location(step.artifact if step else None)

    def scan_table(self, stage: str, table: str) -> pl.LazyFrame | None:
        artifact = self.open_stage(stage)
        return artifact.scan_table(table) if artifact and artifact.has_table(table) else None

    def read_table(self, stage: str, table: str) -> pl.DataFrame | None:
        rows = self.scan_table(stage, table)
        return None if rows is None else rows.collect()

    def label_items(self, items: list[str]) -> list[str]:
        return [f"{self.titles[item]} ({item})" if item in self.titles else item for item in items]

    @cached_property
    def titles(self) -> dict[str, str]:
        catalogue = self.read_table("ingest", "items")
        return {} if catalogue is None else dict(catalogue.select("item", "title").drop_nulls().iter_rows())

    @cached_property
    def previous_record(self) -> RunRecord | None:
        """The record of the run whose release was current when this run began."""
        return load_run(self.workspace, self.record.previous) if self.record.previous else None

    @cached_property
    def is_augmented(self) -> bool:
        """Whether the evaluated model was trained on the output of the augment stage."""
        return any(step.name == "augment" for step in self.list_lineage(self.find_step("train")))


def scan_verified_table(artifact: Artifact, table: str) -> pl.LazyFrame:
    if not artifact.verify_checksums(table):
        raise UsageError(f"{artifact.path / table}.parquet is missing or damaged. The next run rebuilds it.")
    return artifact.scan_table(table)


def get_step_label(step: StageRecord) -> str:
    task = step.task.replace("_", " ") or step.name
    name = task if task.startswith(step.name) else f"{step.name}: {task}"
    return name if step.phase == "evaluate" or step.name == "export" else f"{name} (refit)"


def get_step_outcome(step: StageRecord) -> str:
    return "skipped" if not step.artifact else "reused" if step.cached else "ran"


def _is_helper(step: StageRecord) -> bool:
    """A helper step, such as the graph's spectrum, writes other tables than the stage's main step."""
    return not step.task.startswith(step.name)
