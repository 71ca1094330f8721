"""The commands that run the pipeline."""

import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import recpipe
from recpipe.base.errors import HELD_EXIT_CODE, UsageError
from recpipe.cli.common import (
    DEFAULT_WORKSPACE,
    ConfigOption,
    InputsArgument,
    JsonOption,
    ModelOption,
    SetOption,
    WorkspaceOption,
    report_errors,
)

if TYPE_CHECKING:
    from recpipe.store.runs.records import RunRecord

commands = typer.Typer()


@commands.command("run")
def run_pipeline(
    inputs: InputsArgument = None,
    config: ConfigOption = None,
    model: ModelOption = None,
    assignments: SetOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
    force: Annotated[list[str] | None, typer.Option(metavar="STAGE", help="Rerun this stage even if cached.")] = None,
    no_publish: Annotated[
        bool, typer.Option("--no-publish", help="Build the release, but keep the current one.")
    ] = False,
    as_of: Annotated[str | None, typer.Option(metavar="TIME", help="Ignore events after this time.")] = None,
    scheduled: Annotated[bool, typer.Option("--scheduled", help="A nightly run: new events are expected.")] = False,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Continue even if this check fails.")
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Label the run; repeatable.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate and publish."""
    options: dict[str, Any] = {
        "config": config,
        "model": model,
        "until": until,
        "force": force or (),
        "publish": not no_publish,
        "as_of": as_of,
        "scheduled": scheduled,
        "accept": accept or (),
        "tags": tag or (),
    }
    run_and_print(inputs or None, assignments or [], as_json, workspace=workspace, **options)


@commands.command("init")
def write_config(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files, directories or globs.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the config.")] = Path("recpipe.yaml"),
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a commented config for a log."""
    from recpipe.cli.starter_config import build_starter_config
    from recpipe.cli.tables import print_line
    from recpipe.config.load import load_settings, parse_assignments
    from recpipe.sources.columns.roles import describe_roles

    with report_errors(as_json):
        if output.exists() or not output.parent.is_dir():
            problem = "exists, and was left as it is" if output.exists() else "is not in a directory that exists"
            raise UsageError(f"{output} {problem}. Name another file with --output.")
        settings = load_settings(None, parse_assignments(assignments or []), {"input.interactions": inputs})
        text, result = build_starter_config(settings, output.parent)
        row_count = sum(file.row_count for file in result.files)
        with output.open("x", encoding="utf-8") as file:
            file.write(text)
    if as_json:
        print(json.dumps({"config": str(output), "rows": row_count, "columns": result.columns}, indent=2))
    else:
        print_line(f"Read {row_count:,} rows; {describe_roles(result.columns)}.")
        print_line(f"Wrote {output}. Look it over, then: recpipe run --config {shlex.quote(str(output))}")


@commands.command("demo")
def start_demo(
    model: ModelOption = None,
    assignments: SetOption = None,
    workspace: WorkspaceOption = "demo-workspace",
    as_json: JsonOption = False,
) -> None:
    """Run every stage on a synthetic shop."""
    from recpipe.cli.demo import run_demo

    with report_errors(as_json):
        run_demo(workspace, model, assignments or [], as_json, run_and_print)


def run_and_print(inputs: Any, assignments: list[str], as_json: bool, quiet: bool = False, **options: Any) -> RunRecord:
    from recpipe.cli.progress import show_progress_on_terminal
    from recpipe.cli.summary import print_run
    from recpipe.config.load import parse_assignments
    from recpipe.release.notifications import explain_no_release
    from recpipe.store.runs.records import RunRecord

    with report_errors(as_json, asdict(RunRecord("")) | {"run_id": None}), show_progress_on_terminal():
        record = recpipe.run(inputs, settings=parse_assignments(assignments), **options)
    if not as_json:
        print_run(record)
    elif not quiet:
        print(json.dumps(asdict(record), indent=2))
    if record.status == "held":
        print(record.error, file=sys.stderr)
        raise typer.Exit(HELD_EXIT_CODE)
    if explanation := explain_no_release(record):
        print(f"Warning: {explanation[1]}", file=sys.stderr)
    return record
