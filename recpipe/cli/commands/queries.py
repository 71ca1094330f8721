"""The commands that query a release."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import recpipe
from recpipe.base.errors import UsageError
from recpipe.cli.common import DEFAULT_WORKSPACE, JsonOption, LengthOption, WorkspaceOption, print_frame, report_errors

commands = typer.Typer()


@commands.command("recommend")
def show_recommendations(
    ids: Annotated[list[str], typer.Argument(metavar="USER...")],
    as_items: Annotated[bool, typer.Option("--items", help="The ids are items, which a visitor likes.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Name the items behind each recommendation.")] = False,
    k: LengthOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Show users' published lists, or make a visitor's."""
    with report_errors(as_json), _print_warnings():
        users, items = (None, ids) if as_items else (ids, None)
        lists = recpipe.load(workspace).recommend(users, k, items=items, explain=explain)
    if explain and not as_json:
        from recpipe.cli.views import print_explained

        print_explained(lists.to_dicts())
    else:
        print_frame(lists, as_json)


@commands.command("similar")
def show_similar_items(
    items: Annotated[list[str], typer.Argument(metavar="ITEM...")],
    k: LengthOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Show the items most like these."""
    with report_errors(as_json), _print_warnings():
        print_frame(recpipe.load(workspace).similar(items, k), as_json)


@commands.command("predict")
def predict_scores(
    pairs: Annotated[str, typer.Argument(metavar="PAIRS", help="A file of users and items.")],
    output: Annotated[Path, typer.Option(metavar="FILE.parquet", help="Where to write user, item and score.")],
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Score any pairs with the published model."""
    from recpipe.schemas.results import PREDICTIONS
    from recpipe.store.atomic_files import write_atomically
    from recpipe.store.parquet import write_table

    with report_errors(as_json):
        if output.suffix != ".parquet" or not output.parent.is_dir() or output.resolve() == Path(pairs).resolve():
            raise UsageError(
                f"Cannot write to {output}. Give a local .parquet file other than the input, in an existing directory."
            )
        scores = recpipe.load(workspace).predict(pairs)
        with write_atomically(output) as staging_path:
            row_count = write_table(staging_path, scores, PREDICTIONS)
        print(
            json.dumps({"output": str(output), "rows": row_count})
            if as_json
            else f"Wrote {row_count:,} scores to {output}"
        )


@contextmanager
def _print_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught_warnings:
        yield
    for warning in caught_warnings:
        print(f"Warning: {warning.message}", file=sys.stderr)
