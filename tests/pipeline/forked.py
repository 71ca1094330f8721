"""The command line in a process of its own, forked from one that has done the slow imports."""

import multiprocessing
import os

from recpipe.cli.main import app

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "great_expectations", "recpipe.flows.pipeline", "recpipe.report.pages"])


def _run_command(arguments, output):
    for descriptor in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), descriptor)
    app(arguments)


def fork_command(output, *arguments):
    """All that the command prints goes to the file `output`."""
    output.write_text("")
    process = _context.Process(target=_run_command, args=([*map(str, arguments)], output))
    process.start()
    return process
