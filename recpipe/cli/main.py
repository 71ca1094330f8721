"""The command line. Each command imports what it needs when it runs, so that `--help` and queries stay quick."""

import atexit
import gc
import logging
import os
import sys

import typer

from recpipe.base.process import set_library_defaults
from recpipe.base.run_warnings import is_recorded, logger
from recpipe.cli.commands import inspection, model_selection, operations, queries, run
from recpipe.report.text import escape_controls_multiline

app = typer.Typer(
    help="Turn an interaction log into published recommendations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (run, queries, inspection, model_selection, operations):
    app.add_typer(group.commands)


class _WarningPrinter(logging.Handler):
    """Prints the warnings that are in no run record; a run's summary prints the others."""

    def emit(self, record: logging.LogRecord) -> None:
        if not is_recorded(record):
            print(escape_controls_multiline(f"Warning: {record.getMessage()}"), file=sys.stderr)


def main() -> None:
    set_library_defaults()
    logger.addHandler(_WarningPrinter(logging.WARNING))
    gc.set_threshold(200_000)  # libraries load a million permanent objects, and scanning them repeatedly takes seconds
    exit_codes: list[int] = []
    atexit.register(_exit_without_teardown, exit_codes)  # registered first, so it runs after the libraries' handlers
    try:
        app(prog_name="recpipe")
    except SystemExit as request:
        if isinstance(request.code, int):
            exit_codes.append(request.code)
        raise


def _exit_without_teardown(exit_codes: list[int]) -> None:
    """Skip the interpreter's teardown of every loaded module, which takes about a second after a run."""
    for exit_code in exit_codes:
        logging.shutdown()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(exit_code)
