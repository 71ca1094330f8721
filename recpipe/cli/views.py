"""Terminal output of `runs`, `inspect`, `diff` and `recommend --explain`."""

from collections.abc import Container, Sequence
from textwrap import shorten
from typing import Any

from recpipe.cli.tables import print_line, print_rows, print_table
from recpipe.report.run_listing import format_main_metric, format_model, list_distinguishing_settings
from recpipe.report.text import format_bytes, format_setting, format_value

Description = dict[str, Any]

_EXPLANATIONS = {
    "exact": "the model's score is a sum over the history, and these items add most to it.",
    "approximate": "the score cannot be split by item; these are the items of the history most like this one.",
    "not personal": "it would be listed whatever the history.",
}
_STATISTICS = ("column", "type", "nulls", "distinct", "min", "mean", "max")


def print_explained(entries: Sequence[Description]) -> None:
    def label_reason(reason: Description) -> str:
        return f"{reason['title']} ({reason['item']})" if reason["title"] else str(reason["item"])

    rows = [{**entry, "because": [label_reason(reason) for reason in entry["because"]]} for entry in entries]
    print_rows(rows)
    for kind in dict.fromkeys(entry["explanation"] for entry in entries):
        if kind in _EXPLANATIONS:  # any other value is the reason itself
            print_line(f"{kind}: {_EXPLANATIONS[kind]}")


def print_runs(runs: Sequence[Description], row_limit: int) -> None:
    rows = [
        {
            "run": run["run_id"],
            "status": run["status"] + (" (current)" if run["current"] else ""),
            "model": format_model(run),
            "tags": run["tags"],
            "settings": settings,
            "on test": format_main_metric(run),
            "time": f"{run['seconds']:.1f} s",
            "needs attention": shorten(run["note"] or "", 48, placeholder=" …"),
        }
        for run, settings in zip(runs, list_distinguishing_settings(runs[:row_limit]), strict=False)
    ]
    empty_columns = {name for name in ("tags", "settings") if not any(row[name] for row in rows)}
    print_rows([{name: value for name, value in row.items() if name not in empty_columns} for row in rows])
    if len(runs) > row_limit:
        print_line(f"--all also shows the {len(runs) - row_limit:,} earlier runs.")


def print_overview(run: Description) -> None:
    print_line(f"Run {run['run_id']}: {run['status']}. {run['error'] or ''}\n")
    rows = (
        (step["step"], step["label"], step["outcome"], *_format_cost(step), step["why"], step["result"])
        for step in run["stages"]
    )
    print_table(["step", "stage", "", "time", "memory", "why", "result"], rows)
    print_line("`recpipe inspect STAGE`, or a step's number, shows its files and lineage.")


def print_step(step: Description) -> None:
    print_line(f"{step['label']}, step {step['step']} of run {step['run_id']}")
    print_line(f"{step['outcome'].capitalize()}: {step['why'] or 'no reason was recorded'}")
    if step["artifact"]:
        print_line(f"Result: {step['result']}")
        if cost := [part for part in _format_cost(step) if part]:
            print_line(f"Time and peak memory: {', '.join(cost)}")
        print_line(f"Directory: {step['artifact']}" + (" (since removed)" if step["tables"] is None else ""))
    if step["other_steps"]:
        print_line(f"Other steps of this stage: {format_value(step['other_steps'])}")
    if step["lineage"]:
        print_line("\nLineage")
        rows = ((entry["step"], entry["label"], entry["direct"], entry["location"]) for entry in step["lineage"])
        print_table(["step", "stage", "read directly", "artifact"], rows)
    for table in step["tables"] or ():
        print_line(f"\n{table['file']}: {table['rows']:,} rows, {format_bytes(table['bytes'])}")
        print_table(
            _STATISTICS, ([_format_statistic(column.get(key)) for key in _STATISTICS] for column in table["columns"])
        )
        if table["first_rows"]:
            print_rows([{name: _format_statistic(value) for name, value in row.items()} for row in table["first_rows"]])


def print_diff(differences: Description, headline_metrics: Container[str]) -> None:
    print_line(f"A is run {differences['a']}, and B is run {differences['b']}.\n")
    if differences["settings"]:
        print_table(
            ["setting", "A", "B"],
            ([format_setting(value) for value in row.values()] for row in differences["settings"]),
        )
    else:
        print_line("The settings are the same.\n")
    if differences["data"]:
        rows = ((row["figure"], row["a"], row["b"], _format_change(row["change"])) for row in differences["data"])
        print_table(["data", "A", "B", "change"], rows)
    overlap_labels = {True: "overlap", False: "apart", None: ""}
    metrics = [
        (row["metric"], row["a"], row["b"], _format_change(row["change"]), overlap_labels[row["intervals_overlap"]])
        for row in differences["metrics"]
        if row["metric"] in headline_metrics
    ]
    if metrics:
        print_table(["on each run's test rows", "A", "B", "change", "95% intervals"], metrics)
    _print_churn(differences["churn"])


def _print_churn(churn: Description | None) -> None:
    if churn is None:
        print_line("The lists cannot be compared: one of the runs has no release.")
        return
    if churn["users_in_both"]:
        template = "Churn: {share_replaced:.1%} of a top {k} was replaced, over the {users_in_both:,} users in both."
        print_line(template.format(**churn))
    print_line("Users with a list: {users_gained:,} gained, {users_lost:,} lost.\n".format(**churn))
    if movers := churn["biggest_movers"]:
        rows = (
            (entry["item"], entry["title"], entry["a"], entry["b"], _format_change(entry["change"])) for entry in movers
        )
        print_table(
            ["item", "title" if any(entry["title"] for entry in movers) else "", "lists in A", "in B", "change"], rows
        )


def _format_cost(step: Description) -> tuple[str | None, str | None]:
    if step["outcome"] != "ran":
        return None, None
    return f"{step['seconds']:.1f} s", format_bytes(step["peak_bytes"]) if step["peak_bytes"] else None


def _format_statistic(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _format_change(change: float | None) -> str | None:
    return None if change is None else ("+" if change > 0 else "") + format_value(change)
