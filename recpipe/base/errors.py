"""Failures that a user can act on. Each message names the cause and the remedy."""

from importlib.util import find_spec
from typing import Any

HELD_EXIT_CODE = 4  # the exit code of a run whose release the gate held


class RecpipeError(Exception):
    """Shown without a traceback; the command ends with `exit_code`."""

    exit_code = 1
    run: Any = None  # the record of the failed run, if it had begun


class UsageError(RecpipeError):
    """A bad command or setting, or input that cannot be read."""

    exit_code = 2


class DataError(RecpipeError):
    """The input was read, but is not fit to learn from."""

    exit_code = 3


class TrainingError(RecpipeError):
    """A model diverged or produced scores that are not numbers."""


def require_extra(extra: str, module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise UsageError(f"{purpose} needs an optional part of recpipe. Install it: pip install 'recpipe[{extra}]'")
