"""Task retries, for transient I/O errors only. Bad data, a full disk or a diverged model would fail again."""

import errno
from typing import Any

_TRANSIENT_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.EIO, errno.ENETUNREACH, errno.ESTALE}


def is_transient(error: object) -> bool:
    """Also examine the exception's context, because readers wrap I/O errors. A held task's result is no exception."""
    if not isinstance(error, BaseException):
        return False
    has_transient_errno = isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS
    if has_transient_errno or isinstance(error, ConnectionError | TimeoutError):
        return not isinstance(error, BrokenPipeError)  # this process's stdout or stderr has been closed
    return is_transient(error.__context__)


TRANSIENT_IO: dict[str, Any] = {
    "retries": 2,
    "retry_delay_seconds": [2, 20],
    "retry_condition_fn": lambda task, task_run, state: is_transient(state.result(raise_on_failure=False)),
}
