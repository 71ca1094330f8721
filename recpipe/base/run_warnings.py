"""Warnings have one channel, the `recpipe` logger. A run also keeps them in its record, and sends them to Prefect."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("recpipe")

_collected_warnings: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)


def log_recorded_warnings(warnings: Iterable[str]) -> None:
    """Log warnings that the run record already holds, once each."""
    for warning in dict.fromkeys(warnings):
        logger.warning("%s", warning, extra={"is_recorded": True})


def is_recorded(record: logging.LogRecord) -> bool:
    return getattr(record, "is_recorded", False)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each warning logged in this context that no run record holds yet."""
    warnings: list[str] = []
    token = _collected_warnings.set(warnings)
    try:
        yield warnings
    finally:
        _collected_warnings.reset(token)


def _collect_warning(record: logging.LogRecord) -> bool:
    warnings = _collected_warnings.get()
    if warnings is not None and record.levelno == logging.WARNING and not is_recorded(record):
        warnings.append(record.getMessage())
    return True


# A filter, because a handler would stop `logging` from printing warnings for a caller who has configured none.
logger.addFilter(_collect_warning)
