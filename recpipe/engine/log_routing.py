"""Where Prefect's log records and recpipe's go during a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prefect import get_run_logger
from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler, PrefectConsoleHandler

from recpipe.base.progress import LineDisplay, use_display
from recpipe.base.run_warnings import logger

_api_handler = APILogHandler()
_is_standalone_run = ContextVar("is_standalone_run", default=False)


def _is_inside_prefect_run() -> bool:
    return bool(FlowRunContext.get() or TaskRunContext.get())


def log_to_prefect(line: str) -> None:
    """Add `line` to the logs of the current task run or flow run, if there is one. It must contain no user id."""
    if _is_inside_prefect_run():
        get_run_logger().info("%s", line)


def _should_print(record: logging.LogRecord) -> bool:
    """Hide Prefect's state changes and tracebacks in a standalone run, which reports its outcome itself."""
    return not (_is_standalone_run.get() and record.name.startswith("prefect"))


def _forward_to_prefect(record: logging.LogRecord) -> bool:
    """A filter, because adding a handler would stop `logging` from printing warnings for a caller who has none."""
    if _is_inside_prefect_run():
        _api_handler.handle(record)
    return True


@contextmanager
def route_logs() -> Iterator[None]:
    """Send warnings and progress to the run's logs. Keep Prefect's records off the console unless a flow calls."""
    consoles = [
        handler
        for name in (None, "prefect")
        for handler in logging.getLogger(name).handlers
        if isinstance(handler, PrefectConsoleHandler)
    ]
    is_outermost = _forward_to_prefect not in logger.filters
    logger.addFilter(_forward_to_prefect)
    for console in consoles:
        console.addFilter(_should_print)
    token = _is_standalone_run.set(not _is_inside_prefect_run())
    try:
        with use_display(LineDisplay(log_to_prefect)):
            yield
    finally:
        _is_standalone_run.reset(token)
        if is_outermost:
            logger.removeFilter(_forward_to_prefect)
            for console in consoles:
                console.removeFilter(_should_print)
