"""Removes what may contain user ids from exceptions and settings, before they are sent or stored beyond pruning."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from recpipe.base.errors import RecpipeError

_USER_ID_SETTINGS = (("input", "filter"), ("validate", "expectations"))


class RedactedError(Exception):
    """Replaces an unexpected exception inside Prefect tasks and flows, whose exceptions are sent to the server."""

    original: BaseException


def remove_user_id_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove, in place, the settings in which a user may list ids. Return `settings`."""
    for section, key in _USER_ID_SETTINGS:
        settings.get(section, {}).pop(key, None)
    return settings


def is_failure(error: BaseException) -> bool:
    """Return False for interrupts and cancellations. A polars panic is a failure, although it is no `Exception`."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


def describe_error(error: BaseException) -> str:
    """Return the message of an expected error, and only the type of any other."""
    if _has_safe_message(error):
        return str(error)
    if not str(error):
        return repr(error)
    return f"Unexpected {type(error).__name__}. Its message may contain user ids, so only the run's stderr has it."


@contextmanager
def redact_errors(print_original: bool = False) -> Iterator[None]:
    """Raise `RedactedError` instead of an unexpected exception that has a message, and hide chained exceptions.

    Set `print_original` where no caller can use `restore_errors`: the original traceback then goes to stderr.
    """
    try:
        yield
    except BaseException as error:
        if not is_failure(error):
            raise
        if print_original and not isinstance(error, RecpipeError):
            traceback.print_exception(error.original if isinstance(error, RedactedError) else error)
        if _has_safe_message(error) or not str(error):
            raise error from None
        redacted = RedactedError(describe_error(error))
        redacted.original = error
        raise redacted.with_traceback(error.__traceback__) from None


@contextmanager
def restore_errors() -> Iterator[None]:
    """Raise the original of a `RedactedError`, for a caller outside Prefect."""
    try:
        yield
    except RedactedError as error:
        raise error.original from error.original.__cause__


def _has_safe_message(error: BaseException) -> bool:
    """recpipe's own messages contain no user id, and those of the operating system contain only paths."""
    return isinstance(error, RecpipeError | RedactedError | OSError)
