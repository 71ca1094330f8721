"""Options, result printing and error handling that the commands share."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recpipe.base.errors import RecpipeError
from recpipe.report.text import escape_controls_multiline

if TYPE_CHECKING:
    import polars as pl

    from recpipe.store.workspace import Workspace

InputsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[INPUT]...", help="Files, directories or globs, here or on S3.")
]
ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="YAML settings.")]
WorkspaceOption = Annotated[
    str, typer.Option(metavar="DIR", help="Directory, or s3://BUCKET/PREFIX, that holds this dataset's history.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document; all else goes to stderr.")]
ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="A model or preset; see `recpipe models`.")]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Such as export.k=20.")]
LengthOption = Annotated[int | None, typer.Option("-k", "--k", help="Show this many; by default all exported.")]
DEFAULT_WORKSPACE = "workspace"


def open_workspace(path: str) -> Workspace:
    from recpipe.store.workspace import Workspace

    return Workspace.from_path(path)


def print_frame(rows: pl.DataFrame, as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows.to_dicts(), indent=2))
    else:
        from recpipe.cli.tables import print_rows

        print_rows(rows.to_dicts())


@contextmanager
def report_errors(as_json: bool, default_document: dict[str, Any] | None = None) -> Iterator[None]:
    """Print a `RecpipeError` or `OSError` as one message and exit. Any other exception keeps its traceback."""
    try:
        yield
    except BrokenPipeError, typer.Exit:
        raise
    except Exception as error:
        message = str(error)
        if isinstance(error, OSError) and not isinstance(error, RecpipeError):
            message += ". Check the disk's free space and permissions, then run again."
        record = getattr(error, "run", None)
        if as_json:
            document = asdict(record) if record else default_document or {}
            print(json.dumps(document | {"status": "failed", "error": message}, indent=2))
        elif record and record.stages:
            from recpipe.cli.summary import print_run

            print_run(record)
        if not isinstance(error, RecpipeError | OSError):
            raise
        print(escape_controls_multiline(f"Error: {message}"), file=sys.stderr)
        raise typer.Exit(getattr(error, "exit_code", 1)) from None
