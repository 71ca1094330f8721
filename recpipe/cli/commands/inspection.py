"""The commands that show what runs did."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from recpipe.cli.common import DEFAULT_WORKSPACE, JsonOption, WorkspaceOption, open_workspace, report_errors

if TYPE_CHECKING:
    from recpipe.report.run_artifacts import RunArtifacts

commands = typer.Typer()

_RUN_HELP = "A run's id or its last characters, or latest, previous or current."
_DEFAULT_RUN_COUNT = 20


@commands.command("report")
def write_report(
    run: Annotated[str, typer.Argument(metavar="[RUN]", help=_RUN_HELP)] = "latest",
    open_browser: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Write a run's HTML report and the index of runs again, and print their paths."""
    from recpipe.cli.progress import show_progress_on_terminal
    from recpipe.report.pages import refresh_pages
    from recpipe.report.text import escape_controls
    from recpipe.store.pages import INDEX_PAGE, get_report_location
    from recpipe.store.s3.local_copies import get_local_copy

    with report_errors(as_json), show_progress_on_terminal():
        artifacts = _open_run(workspace, run)
        refresh_pages(artifacts)
    page, index = (
        artifacts.workspace.root / location for location in (get_report_location(artifacts.record.run_id), INDEX_PAGE)
    )
    if as_json:
        print(json.dumps({"run_id": artifacts.record.run_id, "report": str(page), "index": str(index)}, indent=2))
    else:
        print(escape_controls(f"Report: {page}"), escape_controls(f"All runs: {index}"), sep="\n")
    if open_browser:
        typer.launch(get_local_copy(page).as_uri())


@commands.command("runs")
def list_runs(
    show_all: Annotated[
        bool, typer.Option("--all", help=f"List all runs, not only the last {_DEFAULT_RUN_COUNT}.")
    ] = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """List the runs with their tags and settings, newest first."""
    from recpipe.report.run_listing import load_run_summaries

    with report_errors(as_json):
        store = open_workspace(workspace)
        summaries = load_run_summaries(store)[::-1]
    if as_json:
        paths = ({key: run[key] and str(store.root / run[key]) for key in ("release", "report")} for run in summaries)
        print(
            json.dumps([run | absolute_paths for run, absolute_paths in zip(summaries, paths, strict=True)], indent=2)
        )
    else:
        from recpipe.cli.views import print_runs

        print_runs(summaries, len(summaries) if show_all else _DEFAULT_RUN_COUNT)


@commands.command("inspect")
def inspect_run(
    stage: Annotated[str | None, typer.Argument(metavar="[STAGE]", help="A stage, or a step's number.")] = None,
    run: Annotated[str, typer.Option("--run", metavar="RUN", help=_RUN_HELP)] = "latest",
    refit: Annotated[bool, typer.Option("--refit", help="The stage of the refit, not of the evaluated fit.")] = False,
    rows: Annotated[int, typer.Option(min=0, help="How many rows of each table to show.")] = 5,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Show a run's stages, or one stage's files, statistics and lineage."""
    from recpipe.cli.views import print_overview, print_step
    from recpipe.report import inspection

    with report_errors(as_json):
        artifacts = _open_run(workspace, run)
        description = (
            inspection.describe_run(artifacts)
            if stage is None
            else inspection.describe_stage(artifacts, stage, refit, rows)
        )
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        (print_overview if stage is None else print_step)(description)


@commands.command("diff")
def diff_runs(
    a: Annotated[str, typer.Argument(metavar="[A]", help=_RUN_HELP)] = "previous",
    b: Annotated[str, typer.Argument(metavar="[B]", help=_RUN_HELP)] = "latest",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Compare two runs' settings, data, metrics and lists."""
    from recpipe.cli.views import print_diff
    from recpipe.report import run_diff
    from recpipe.report.run_summary import get_headline_metrics

    with report_errors(as_json):
        first, second = _open_run(workspace, a), _open_run(workspace, b)
        differences = run_diff.diff_runs(first, second)
    if as_json:
        print(json.dumps(differences, indent=2))
    else:
        print_diff(differences, get_headline_metrics(first.record) | get_headline_metrics(second.record))


def _open_run(workspace: str, name: str) -> RunArtifacts:
    from recpipe.report.run_artifacts import RunArtifacts
    from recpipe.report.run_listing import find_run

    store = open_workspace(workspace)
    return RunArtifacts(store, find_run(store, name))
