"""The run's steps, its settings, and a command that reproduces it."""

import shlex
from collections.abc import Iterator

from recpipe.report.blocks import Badge, Block, Table, Text
from recpipe.report.redaction import WITHHELD
from recpipe.report.run_artifacts import RunArtifacts, get_step_label, get_step_outcome
from recpipe.report.run_settings import WITHHELD_URL, flatten_settings, format_yaml_value, get_changed_settings
from recpipe.report.text import format_bytes
from recpipe.store.runs.records import RunRecord


def build_provenance_blocks(run: RunArtifacts) -> Iterator[Block]:
    record = run.record
    steps = [step for step in record.stages if step.artifact or step.phase == "evaluate"]
    built_steps = [step for step in steps if step.artifact]
    rows = [
        (
            get_step_label(step),
            Badge(get_step_outcome(step), "neutral" if step.cached or not step.artifact else "good"),
            f"{step.seconds:.1f} s" if step.artifact else None,
            step.peak_bytes and format_bytes(step.peak_bytes),
            step.note.removeprefix("skipped: "),
            "" if step.cached else step.why,
        )
        for step in steps
    ]
    if rows:
        caption = (
            f"{sum(step.seconds for step in built_steps):.1f} s in stages; "
            f"{sum(step.cached for step in built_steps)} of {len(built_steps)} came from the cache. "
            "Memory is that of the whole process while the stage ran."
        )
        yield Table("Stages", ["Stage", "Cache", "Time", "Peak memory", "Result", "Why it ran"], rows, caption, True)
    caption = "Run it from the same directory, on the same files. Without --no-publish, it also publishes."
    if withheld_keys := [key for key, value in flatten_settings(record.settings).items() if value == WITHHELD]:
        caption += (
            f" Also set {' and '.join(withheld_keys)} as in run.json: this page omits settings that can name users."
        )
    yield Text("To reproduce this run", caption, build_reproduction_command(record, str(run.workspace.root)))
    setting_rows = [(key, format_yaml_value(value)) for key, value in flatten_settings(record.settings).items()]
    yield Table("Settings", [], setting_rows, collapsed=True)
    if record.environment:
        yield Table("Versions and machine", [], list(record.environment.items()), collapsed=True)


def build_reproduction_command(record: RunRecord, workspace: str) -> str:
    words = ["recpipe", "run", *record.settings["input"]["interactions"], "--model", record.settings["model"]["name"]]
    for key, value in get_changed_settings(record).items():
        if value != WITHHELD and WITHHELD_URL not in str(value):
            words += ["--set", f"{key}={format_yaml_value(value)}"]
    if record.as_of:
        words += ["--as-of", record.as_of]
    for check in dict.fromkeys(result.check for result in record.findings if result.accepted):
        words += ["--accept", check]
    words += ["--until", record.stages[-1].name] if record.status == "stopped" else ["--no-publish"]
    return shlex.join([*words, "--workspace", workspace])
