"""The headline metrics, the previous release's live metrics, and the gate's checks."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from recpipe.report.blocks import Bar, Block, Table
from recpipe.report.run_artifacts import RunArtifacts
from recpipe.report.run_summary import build_checks_table, build_headline_rows, get_headline_metrics, get_model_label
from recpipe.report.text import format_interval


def build_headline_blocks(run: RunArtifacts) -> Iterator[Block | None]:
    record, previous_record = run.record, run.previous_record
    if not record.metrics:
        return
    header = ["Metric", f"This run: {get_model_label(record)}", "95% interval"]
    header += [f"Baseline: {name}" for name in record.baselines]
    caption = "Measured on test events that the model had not seen. Unless it says otherwise, higher is better."
    if baseline := record.choices.get("baseline"):
        caption += f" The gate compares with {baseline}, the strongest simple baseline on the valid rows."
    rows = build_headline_rows(record)
    if previous_record:
        header.append(f"Last release: {get_model_label(previous_record)}")
        rows = [[*row, previous_record.metrics.get(row[0])] for row in rows]
        caption += " The last release was measured on its own test events, so small differences mean little."
    for row in rows:
        row_maximum = max(value for value in row if isinstance(value, float))
        row[:] = (Bar(value, row_maximum) if isinstance(value, float) else value for value in row)
    descriptions = get_headline_metrics(record)
    yield Table(
        "Accuracy on test", [*header, "Meaning"], [[*row, descriptions[row[0]]] for row in rows], caption, wide=True
    )
    yield _build_live_table(record.live, descriptions)
    gate_results = [result for result in record.findings if result.stage == "export"]
    yield build_checks_table("The release gate", gate_results, "The checks that a release must pass to be published.")


def _build_live_table(live: Mapping[str, Any], metric_names: Container[str]) -> Block | None:
    rows = [
        (name, value, format_interval(live["intervals"].get(name)), live["expected"].get(name))
        for name, value in live.get("metrics", {}).items()
        if name in metric_names
    ]
    if not rows:
        return None
    caption = (
        f"Release {live['release']}, scored on the events of {live['users']:,} users that arrived after it was built."
    )
    header = ["Metric", "On later events", "95% interval", "On its test events"]
    return Table("Live accuracy of the last release", header, rows, caption, wide=True)
