"""Reads the state of a lease, and checks that a server supports leases. `recpipe.store.locks` acquires them."""

import json
import secrets
from contextlib import suppress
from typing import NamedTuple

from recpipe.base.errors import UsageError
from recpipe.store.s3.path import S3Path, StoragePath


class LeaseState(NamedTuple):
    holder: str | None
    etag: str | None  # None if the object does not exist
    is_active: bool


def is_lock_lost(path: StoragePath, holder: str) -> bool:
    """Return whether `holder` no longer has the lease at `path`. A kernel file lock cannot be lost."""
    return isinstance(path, S3Path) and read_lease_state(path).holder != holder


def require_conditional_writes(probe_path: S3Path) -> None:
    """Raise `UsageError` if the server ignores preconditions, which would let two runs hold the same lease."""
    probe_path.write_bytes(b"{}")
    if any(probe_path.compare_and_swap(etag, secrets.token_bytes(8)) for etag in (None, f'"{"0" * 32}"')):
        raise UsageError(
            f"The server of {probe_path.parent.parent} ignores conditional writes (If-Match and If-None-Match), which "
            "prevent concurrent publishing. Upgrade it, or keep the workspace on a disk."
        )


def read_lease_state(path: S3Path) -> LeaseState:
    try:
        data, etag, age_seconds = path.read_object()
    except FileNotFoundError:
        return LeaseState(None, None, False)
    with suppress(ValueError, KeyError, TypeError):
        document = json.loads(data)
        return LeaseState(document["holder"], etag, age_seconds <= document["seconds"])
    return LeaseState(None, etag, False)
