"""The S3 client. It uses the standard AWS configuration, so recpipe never handles a credential."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from recpipe.base.errors import RecpipeError, UsageError, require_extra

_CONFLICT_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "412", "409")
_CREDENTIALS_HINT = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and their permissions"
_ENDPOINT_HINT = "If AWS_ENDPOINT_URL is set, it must begin with http:// or https://"


class StorageAccessError(UsageError, OSError):
    """A permanent error, such as invalid credentials or a missing bucket. It is not retried."""


class StorageUnavailableError(RecpipeError, ConnectionError):
    """A transient error, after which a stage is retried."""


@contextmanager
def open_filesystem(location: object) -> Iterator[Any]:
    """Yield the `S3FileSystem`, and translate its errors, whose messages may contain an access key or an endpoint."""
    require_extra("s3", "s3fs", "S3")
    try:
        yield _create_filesystem(os.getpid(), *(item for item in os.environ.items() if item[0].startswith("AWS_")))
    except Exception as error:
        raise _translate_error(error, location) from None


@cache
def _create_filesystem(*_cache_key: object) -> Any:
    from s3fs import S3FileSystem

    # Other hosts write too, so listings are not cached. s3fs adds its own retries to botocore's.
    return S3FileSystem(
        use_listings_cache=False, skip_instance_cache=True, config_kwargs={"retries": {"total_max_attempts": 2}}
    )


def _translate_error(error: Exception, location: object) -> Exception:
    response = getattr(error.__cause__, "response", None) or getattr(error, "response", None) or {}
    code, status = response.get("Error", {}).get("Code"), response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    error_type = type(error).__name__
    if code in _CONFLICT_CODES:
        return FileExistsError(errno.EEXIST, "The write precondition failed", str(location))
    if code == "NoSuchBucket":
        return StorageAccessError(
            f"The bucket of {location} does not exist. Create it, or check its name and AWS_ENDPOINT_URL."
        )
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", str(location))
    if 300 <= status < 500 and status not in (408, 429):
        return StorageAccessError(f"The storage refused a request for {location} ({code}). {_CREDENTIALS_HINT}.")
    if not response and isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return error  # raised while writing the local copy
    if "Credential" in error_type or "Profile" in error_type or isinstance(error, ValueError):
        return StorageAccessError(
            f"Cannot sign in for {location} ({error_type}). {_CREDENTIALS_HINT}. {_ENDPOINT_HINT}."
        )
    return StorageUnavailableError(
        f"Cannot reach the storage of {location} ({code or error_type}). Check AWS_ENDPOINT_URL and the network."
    )
