"""Shows an unchanged rerun in Prefect: every stage is cached, so no stage's code is loaded."""

from dataclasses import dataclass, replace
from functools import partial

from recpipe.base.stages import STAGES
from recpipe.config.settings import Settings
from recpipe.engine.context import RunContext
from recpipe.engine.flow import define_flow, describe_outcome, get_flow_run_id
from recpipe.engine.log_routing import log_to_prefect
from recpipe.engine.stage import TaskOutcome, chain_stages, describe_steps, get_task_label, run_chained_task
from recpipe.flows.artifacts import create_run_artifacts
from recpipe.report.pages import report_run
from recpipe.store.runs.records import RunRecord, StageRecord, load_final_record
from recpipe.store.runs.replay import save_replay

_FIRST_MODEL_STAGE = STAGES.index("augment")


@dataclass(frozen=True)
class _ReplayedStage:
    task_outcome: TaskOutcome


@define_flow("recpipe")
def replay_pipeline(context: RunContext, settings: Settings, record: RunRecord) -> RunRecord:
    """Fit on the train rows and evaluate that fit; then refit on all rows, and publish the refit's lists."""
    with chain_stages():
        for phase in ("evaluate", "refit"):
            for index, stage in enumerate(STAGES):
                if steps := [step for step in record.stages if (step.name, step.phase) == (stage, phase)]:
                    label = get_task_label(stage, stage, phase, record.model if index >= _FIRST_MODEL_STAGE else None)
                    run_chained_task(stage, label, partial(_replay_stage, label, steps))
        if record.release:
            gate_outcome = TaskOutcome("Cached", "The lists and the current release are unchanged.")
            run_chained_task("gate", f"gate: {record.model}", partial(_ReplayedStage, gate_outcome))
            publish_outcome = TaskOutcome("Skipped", describe_outcome(record))
            run_chained_task("publish", "publish", partial(_ReplayedStage, publish_outcome))
    save_replay(context.workspace, replace(record, prefect_flow_run_id=get_flow_run_id()))
    report_run(context.workspace, context.run_id)
    create_run_artifacts(context.workspace, context.run_id)
    return load_final_record(context.workspace, context.run_id)


def _replay_stage(label: str, steps: list[StageRecord]) -> _ReplayedStage:
    for step in steps:
        if step.artifact:
            log_to_prefect(f"{label}: {step.note}")
    return _ReplayedStage(describe_steps(steps))
