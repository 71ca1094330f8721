"""The summary that is printed when a run ends."""

from recpipe.cli.tables import print_line, print_table
from recpipe.report.run_artifacts import get_step_label
from recpipe.report.run_summary import (
    build_headline_rows,
    build_search_rows,
    describe_gain,
    get_model_label,
    list_attention_items,
)
from recpipe.store.runs.records import RunRecord

_OUTCOMES = {"published": "Published", "unpublished": "Built, not published", "held": "Held, not published"}


def print_run(record: RunRecord) -> None:
    """`record` must have absolute paths."""
    stages = (
        (
            get_step_label(stage),
            "cached" if stage.cached else f"{stage.seconds:.1f} s" if stage.artifact else "",
            stage.note,
        )
        for stage in record.stages
        if stage.artifact or stage.phase == "evaluate"
    )
    print_table(["stage", "time", "result"], stages)
    if record.search:
        header, rows = build_search_rows(record)
        print_table([name.lower() for name in header], rows)
        print_line(f"Chose {record.search['winner']}: {record.search['reason']}\n")
    if record.metrics:
        baselines = [f"{name} (baseline)" if name == get_model_label(record) else name for name in record.baselines]
        print_table(["on test", get_model_label(record) or "", "95% interval", *baselines], build_headline_rows(record))
        if gain := describe_gain(record):
            print_line(f"{gain}\n")
        if any(name.startswith("sampled_") for name in record.metrics):
            print_line(
                "A sampled metric ranks each test item among a few random ones, so it is far higher than the rest.\n"
            )
    for badge, text in list_attention_items(record):
        print_line(f"{badge.text.capitalize()}: {text}")
    if record.release and record.status in _OUTCOMES:
        print_line(f"{_OUTCOMES[record.status]}: {record.release}")
    elif record.status == "stopped":
        last_stage = record.stages[-1]
        print_line(f"Stopped after {last_stage.name}" + (f": {last_stage.artifact}" if last_stage.artifact else "."))
    if record.report:
        print_line(f"Report: {record.report}")
