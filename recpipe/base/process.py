"""Process-wide state that a run changes: environment variables and the logging configuration."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TELEMETRY_OPT_OUT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "GX_ANALYTICS_ENABLED": "false",
}

_lock = threading.Lock()
_saved_environments: list[dict[str, str]] = []  # one entry for each active `use_run_environment` block


def set_library_defaults() -> None:
    """Set the variables that torch and polars read once, when first imported, unless the user has set them."""
    # OpenMP's default spin count lets one other busy process slow torch down many times over.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # Sparse products read random rows of a large table, and with small pages most reads also miss the TLB.
    if os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # polars returns freed memory after 0.5 s, and on a large log spends a fifth of its time allocating it again.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:2000")


@contextmanager
def use_run_environment() -> Iterator[None]:
    """Apply the library defaults and disable telemetry, then restore the caller's environment.

    Blocks may be nested or run in several threads; the last to exit restores what the first found.
    """
    with _lock:
        _saved_environments.append(dict(os.environ))
        set_library_defaults()
        for name, value in TELEMETRY_OPT_OUT.items():
            os.environ.setdefault(name, value)
    try:
        yield
    finally:
        with _lock:
            original = _saved_environments.pop()
            if not _saved_environments:
                for name in os.environ.keys() - original.keys():
                    del os.environ[name]
                os.environ.update(original.items() - os.environ.items())


@contextmanager
def preserve_logging() -> Iterator[list[logging.Handler]]:
    """Protect the existing loggers and handlers from a library that calls `dictConfig` when it is imported.

    The yielded list receives the handlers that the block added to the root logger, which are removed from it.
    """
    root, added_handlers = logging.getLogger(), list[logging.Handler]()
    loggers = [root, *(logger for logger in root.manager.loggerDict.values() if isinstance(logger, logging.Logger))]
    states = {
        logger: (logger.level, logger.handlers[:], logger.propagate)
        for logger in loggers
        if not logger.name.startswith("prefect")
    }
    # `dictConfig` closes every handler in this list, and a closed `FileHandler` in mode "w" drops all later records.
    open_handlers = vars(logging)["_handlerList"]
    hidden_handlers, open_handlers[:] = open_handlers[:], []
    try:
        yield added_handlers
    finally:
        open_handlers[:0] = hidden_handlers
        added_handlers += [handler for handler in root.handlers if handler not in states[root][1]]
        for logger, (level, handlers, propagate) in states.items():
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)
