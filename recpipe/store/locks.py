"""Locks that are released when their holder is killed: kernel file locks on a disk, and leases on S3."""

import json
import math
import os
import secrets
import time
from contextlib import suppress
from threading import Event, Thread
from typing import Self

from filelock import BaseFileLock, FileLock, Timeout

from recpipe.base.errors import UsageError
from recpipe.store.s3.lease_state import read_lease_state
from recpipe.store.s3.path import S3Path, StoragePath

LEASE_SECONDS_VARIABLE = "RECPIPE_LEASE_SECONDS"
_RENEWALS_PER_LEASE = 6
_MAX_POLL_SECONDS = 2.0


class Lease:
    """An S3 object that names its holder, and expires unless a background thread rewrites it within `duration_seconds`.

    Every write is conditional on the ETag that was read, so only one of several concurrent acquisitions succeeds.
    """

    def __init__(self, path: S3Path, holder: str | None = None) -> None:
        self.path, self.holder, self.duration_seconds = path, holder or secrets.token_hex(8), _read_lease_seconds()
        self.was_taken_over = False  # from a holder that may have stalled rather than exited
        self._released, self._renewal_thread = Event(), Thread(target=self._renew_until_released, daemon=True)

    def acquire(self, blocking: bool = True) -> None:
        poll_interval = 0.05
        while not self._try_acquire():
            if not blocking:
                raise Timeout(str(self.path))
            time.sleep(poll_interval := min(2 * poll_interval, _MAX_POLL_SECONDS))
        self._renewal_thread.start()

    def release(self) -> None:
        self._released.set()
        if self._renewal_thread.ident:
            self._renewal_thread.join()
            with suppress(OSError):  # the lease then expires
                if self._try_renew():
                    self.path.unlink()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _try_acquire(self) -> bool:
        state = read_lease_state(self.path)
        self.was_taken_over = state.etag is not None
        return not state.is_active and self._write_lease(state.etag)

    def _try_renew(self) -> bool:
        state = read_lease_state(self.path)
        return state.holder == self.holder and self._write_lease(state.etag)

    def _renew_until_released(self) -> None:
        while not self._released.wait(self.duration_seconds / _RENEWALS_PER_LEASE):
            with suppress(OSError):
                self._try_renew()

    def _write_lease(self, etag: str | None) -> bool:
        document = {"holder": self.holder, "seconds": self.duration_seconds, "nonce": secrets.token_hex(8)}
        return self.path.compare_and_swap(etag, json.dumps(document).encode())


def create_lock(path: StoragePath, holder: str | None = None) -> BaseFileLock | Lease:
    return Lease(path, holder) if isinstance(path, S3Path) else FileLock(path)


def is_lock_held(path: StoragePath) -> bool:
    if isinstance(path, S3Path):
        return read_lease_state(path).is_active
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def _read_lease_seconds() -> float:
    with suppress(ValueError):
        if 2 <= (seconds := float(os.environ.get(LEASE_SECONDS_VARIABLE) or 120)) < math.inf:
            return seconds
    raise UsageError(
        f"{LEASE_SECONDS_VARIABLE} must be at least 2 seconds, but is {os.environ[LEASE_SECONDS_VARIABLE]!r}."
    )
