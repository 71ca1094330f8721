"""An S3 path with the subset of `pathlib.Path` that recpipe uses. A directory is a non-empty key prefix."""

import glob
import re
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from mimetypes import guess_type
from os import PathLike, fspath
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from recpipe.base.errors import UsageError
from recpipe.store.s3.client import open_filesystem

_URL_PATTERN = re.compile(r"(?i)\s*((s3|https?):/|[a-z][a-z0-9+.:-]+://)")  # Path("s3://a") has one slash left
_S3_URL_PATTERN = re.compile(r"(?is)s3://?([a-z0-9._-]+)(/.*)?")
_QUERY_PATTERN = re.compile(r"\?[\w-]+=")


class ObjectContent(NamedTuple):
    data: bytes
    etag: str
    age_seconds: float  # since the last write, by the server's clock


@dataclass(frozen=True, order=True)
class S3Path:
    bucket: str
    key: str = ""
    listed_etag: str | None = field(default=None, compare=False)  # saves a HEAD request

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> S3Path:
        return S3Path(self.bucket, self._key_prefix + name if name else self.key)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> S3Path:
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def relative_to(self, directory: object) -> PurePosixPath:
        return PurePosixPath(str(self).removeprefix(f"{directory}/"))

    def get_etag(self) -> str:
        return str(self.listed_etag or self._send_request("head_object")["ETag"]).strip('"')

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.key and self.get_etag())
        return False

    def is_dir(self) -> bool:
        return not self.listed_etag and bool(self.list_objects())

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def list_objects(self, prefix: str = "") -> list[S3Path]:
        """Return, recursively, the objects whose key relative to this path starts with `prefix`."""
        with open_filesystem(self) as s3:
            listing = s3.find(self.bucket, prefix=self._key_prefix + prefix, detail=True)
        entries = ((name.partition("/")[2], details) for name, details in listing.items() if not name.endswith("/"))
        return [S3Path(self.bucket, key, details["ETag"]) for key, details in entries if key]

    def glob(self, pattern: str) -> list[S3Path]:
        """Return the objects and directories that match `pattern`. As in a shell, wildcards skip hidden names."""
        files = self.list_objects(re.split(r"[*?\[]", pattern)[0])

        regex = re.compile(glob.translate(pattern, recursive=True, include_hidden=True, seps="/"))
        matches = set()
        for path in files:
            while path != self:
                name = path.key.removeprefix(self._key_prefix)
                if regex.match(name) and f"/{name}".count("/.") <= f"/{pattern}".count("/."):
                    matches.add(path)
                path = path.parent
        return sorted(matches)

    def read_object(self) -> ObjectContent:
        async def read_body() -> ObjectContent:
            async with response["Body"] as body:
                now = parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"])
                return ObjectContent(
                    await body.read(), response["ETag"], (now - response["LastModified"]).total_seconds()
                )

        response = self._send_request("get_object")
        with open_filesystem(self) as s3:
            from fsspec.asyn import sync

            content: ObjectContent = sync(s3.loop, read_body)
        return content

    def read_bytes(self) -> bytes:
        return self.read_object().data

    def write_bytes(self, data: bytes) -> None:
        self._send_request("put_object", Body=data, ContentType=guess_type(self.name)[0] or "application/octet-stream")

    def compare_and_swap(self, etag: str | None, data: bytes) -> bool:
        """Write if the object has `etag` or, for None, does not exist. Return whether it now contains `data`."""
        with suppress(FileExistsError, FileNotFoundError):
            self._send_request("put_object", Body=data, **{"IfMatch": etag} if etag else {"IfNoneMatch": "*"})
            return True
        with suppress(FileNotFoundError):
            return self.read_bytes() == data  # a retry after a lost response conflicts with the first write
        return False

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing, since S3 has no directories."""

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError):
            self._send_request("delete_object")

    @property
    def _key_prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def _send_request(self, operation: str, **options: Any) -> Any:
        with open_filesystem(self) as s3:
            return s3.call_s3(operation, Bucket=self.bucket, Key=self.key, **options)


type StoragePath = Path | S3Path


def is_url(location: str | PathLike[str]) -> bool:
    return bool(_URL_PATTERN.match(fspath(location)))


def parse_path(location: str | PathLike[str]) -> StoragePath:
    """Parse a local path or an S3 URL. A URL that could contain a secret is rejected, and the error omits it."""
    if not is_url(text := fspath(location)):
        return Path(text).expanduser()
    if not (url_match := _S3_URL_PATTERN.fullmatch(text)) or _QUERY_PATTERN.search(text):
        raise UsageError(
            "A URL must have the form s3://BUCKET/PATH, with no key, password or query in it. Give credentials as "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a server other than Amazon's as AWS_ENDPOINT_URL."
        )
    return S3Path(url_match[1], (url_match[2] or "").strip("/"))


def parse_absolute_path(location: str | PathLike[str]) -> StoragePath:
    return path.absolute() if isinstance(path := parse_path(location), Path) else path
