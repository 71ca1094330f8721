"""Writes the release, and carries out the gate's decision. It depends on the current release, so it is never cached."""

from dataclasses import dataclass

from recpipe.engine.context import RunContext
from recpipe.engine.events import emit_release_event
from recpipe.engine.stage import TaskOutcome, define_stage
from recpipe.store.release_history import ActionType
from recpipe.store.runs.records import CheckResult, Status
from recpipe.store.runs.results import RunOutcome
from recpipe.store.workspace import ManualChangeError
from recpipe.tasks.gate import ReleaseCandidate


@dataclass(frozen=True)
class PublishResult:
    task_outcome: TaskOutcome


@define_stage("export")
def publish(context: RunContext, candidate: ReleaseCandidate) -> PublishResult:
    """If the current release already has the same lists and model, it stays current and no release is written."""
    workspace, run_id, decision = context.workspace, context.run_id, candidate.decision
    current_id = workspace.history.get_current()
    if decision == "unchanged":
        status: Status = "published" if context.publish else "unpublished"
        context.record_result(RunOutcome(status, workspace.get_current_location()))
        return PublishResult(TaskOutcome("Skipped", f"Release {current_id} has the same lists and model."))
    metadata, writes_csv = candidate.metadata.to_metadata(), context.get_result(candidate.lists).writes_csv
    workspace.assemble_release(run_id, candidate.lists, candidate.model.by_stage, metadata, writes_csv)
    context.record_result(_build_run_outcome(context, candidate, current_id))
    failed_names = [result.check for result in candidate.failed_checks]
    if decision == "publish":
        try:
            _record_action(context, "publish", current_id, failed_names)
        except ManualChangeError as error:
            return PublishResult(TaskOutcome("Held", _hold_after_manual_change(context, str(error))))
        return PublishResult(TaskOutcome("Completed", f"Release {run_id} is now current."))
    if decision == "hold":
        _record_action(context, "hold", current_id, failed_names)
    reason = {"hold": "the gate held it", "backfill": "it is a backfill", "unpublished": "publishing is off"}[decision]
    return PublishResult(TaskOutcome("Skipped", f"Release {run_id} was written, but not published: {reason}."))


def _record_action(context: RunContext, action: ActionType, current_id: str | None, failed_names: list[str]) -> None:
    """Nothing that can fail may follow this change of the history; the record takes its status from there."""
    history_length = context.history_length if action == "publish" else None
    context.workspace.record_release_action(action, context.run_id, ", ".join(failed_names), history_length)
    emit_release_event(context.workspace, action, context.run_id, current_id, failed_checks=failed_names)


def _build_run_outcome(context: RunContext, candidate: ReleaseCandidate, current_id: str | None) -> RunOutcome:
    location, promote_command = f"releases/{context.run_id}", f"`recpipe releases promote {context.run_id}`"
    warnings = [f"{result.check}: {result.detail}" for result in candidate.failed_checks]
    if candidate.decision == "unpublished":
        return RunOutcome("unpublished", location, warnings=warnings)
    if candidate.decision == "backfill":
        reason = f"This is a backfill: the current release has newer events, so it stays. {promote_command} overrides."
        return RunOutcome("unpublished", location, reason if context.scheduled else None, [reason, *warnings])
    if candidate.decision == "publish":
        return RunOutcome("running", location, warnings=warnings)
    accept_options = " ".join(f"--accept {result.check}" for result in candidate.blocking_checks)
    sentences = [
        f"The gate held the release, so {f'{current_id} stays published' if current_id else 'none is published yet'}.",
        *(f"{result.check}: {result.detail}" for result in candidate.blocking_checks),
        f"If the change is real, publish it with {promote_command}, or run again with {accept_options}.",
    ]
    return RunOutcome("running", location, " ".join(sentences))


def _hold_after_manual_change(context: RunContext, detail: str) -> str:
    """Hold the release, and return the explanation."""
    current_id = context.workspace.history.get_current()
    result = CheckResult(
        "export", "manual_change", False, "fail", "a rollback or promotion during the run", "none", detail
    )
    error = (
        f"{detail} The new release was held, so {current_id} stays published. "
        f"To publish the new one, run `recpipe releases promote {context.run_id}`."
    )
    location = f"releases/{context.run_id}"
    context.record_result(RunOutcome("running", location, error, check_results=[result], previous=current_id))
    _record_action(context, "hold", current_id, [result.check])
    return error
