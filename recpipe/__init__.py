"""Nightly recommendations from an interaction log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recpipe.base.errors import DataError, RecpipeError, TrainingError, UsageError

if TYPE_CHECKING:
    from recpipe.api.comparison import compare
    from recpipe.api.frames import list_runs, read_artifact
    from recpipe.api.loading import load
    from recpipe.api.runs import run
    from recpipe.api.tuning import tune

__all__ = [
    "DataError",
    "RecpipeError",
    "TrainingError",
    "UsageError",
    "compare",
    "list_runs",
    "load",
    "read_artifact",
    "run",
    "tune",
]
_MODULE_BY_FUNCTION = {
    "compare": "comparison",
    "list_runs": "frames",
    "load": "loading",
    "read_artifact": "frames",
    "run": "runs",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    """Import an entry point on first use, so that importing a numeric package does not import the pipeline."""
    if name in _MODULE_BY_FUNCTION:
        return getattr(import_module(f"recpipe.api.{_MODULE_BY_FUNCTION[name]}"), name)
    raise AttributeError(f"module 'recpipe' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Include the entry points in tab completion."""
    return sorted({*globals(), *__all__})
