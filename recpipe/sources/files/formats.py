"""Detects a file's format from its content, and calls the matching reader."""

import io
import logging
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa
from bs4.dammit import UnicodeDammit

from recpipe.base.errors import UsageError
from recpipe.sources.files.archives import ZIP_MAGIC, unpack_file
from recpipe.sources.files.delimited import read_delimited
from recpipe.sources.files.discovery import make_access_error
from recpipe.sources.files.json_lines import read_json
from recpipe.sources.files.parquet import read_parquet
from recpipe.sources.files.workbooks import read_workbook
from recpipe.sources.limits import DecompressionLimiter, require_size
from recpipe.sources.protocol import ScanOptions
from recpipe.sources.raw_table import RawTable

PARQUET_MAGIC, XLS_MAGIC = b"PAR1", b"\xd0\xcf\x11\xe0"
PREVIEW_BYTES = 2**16
MAX_INVALID_PER_SEQUENCE = 20  # Windows-1252 text forms a valid UTF-8 sequence only by rare chance
CORRUPTION_ERRORS = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, pa.ArrowException),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
    RuntimeError,  # raised by zipfile for an encrypted member or an unsupported compression method
)

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of replacing bytes in a file that is then rejected


def read_file(path: Path, options: ScanOptions) -> list[RawTable]:
    """Return the tables in `path`: one, or several for an archive or a workbook."""
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith(PARQUET_MAGIC):
                return [read_parquet(str(path), path, options)]
            require_size(str(path), path.stat().st_size, options.settings.max_gib)
            limiter = DecompressionLimiter(str(path), file, options.settings.max_gib)
            return [
                table
                for name, content in unpack_file(str(path), file, limiter)
                for table in _read_content(name, content, limiter, options)
            ]
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise make_access_error(path, error) from None
    except CORRUPTION_ERRORS as error:
        raise UsageError(f"{path} is truncated or damaged ({error}). Export or copy it again.") from None


def _read_content(
    name: str, content: io.BytesIO, limiter: DecompressionLimiter, options: ScanOptions
) -> Iterator[RawTable]:
    magic = content.getvalue()[:4]
    if magic == PARQUET_MAGIC:
        yield read_parquet(name, content, options)
    elif magic in (ZIP_MAGIC, XLS_MAGIC):
        yield from read_workbook(name, content, limiter, options)
    else:
        data = _decode_text(name, content, options.settings.encoding).encode()
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
            data = data.replace(b"\r", b"\n")
        _require_text(name, data)
        is_complete = not options.is_preview or len(data) <= PREVIEW_BYTES
        if re.match(rb'\s*\[\s*\{\s*"', data):
            yield read_json(name, data, options.aliases)
        elif re.match(rb'(\s*(#|//|`).*\n){0,30}\s*\{\s*"', data):
            yield read_json(
                name, data if is_complete else data[: data.find(b"\n", PREVIEW_BYTES) + 1 or None], options.aliases
            )
        else:
            yield read_delimited(name, data, replace(options, is_preview=not is_complete))


def _decode_text(name: str, content: io.BytesIO, encoding: str | None) -> str:
    """Decode with `encoding`, or else by byte-order mark, UTF-8 or Windows-1252. Close `content` to free memory."""
    with content:
        if encoding:
            try:
                return content.getvalue().decode(encoding).removeprefix("\ufeff")
            except UnicodeError:
                pass
        else:
            decoded = UnicodeDammit(content.getvalue(), user_encodings=["utf-8", "windows-1252"])
            if not (decoded.original_encoding or "").startswith("utf-"):
                _reject_damaged_utf8(name, content.getvalue())
            if (
                re.match("utf-|windows-1252", decoded.original_encoding or "")
                and not decoded.contains_replacement_characters
            ):
                return decoded.unicode_markup or ""
    raise UsageError(
        f"{name} is not {encoding or 'Unicode or Windows-1252'} text. If it is text, save it as UTF-8 or specify its "
        "encoding, for example --set input.encoding=shift_jis."
    )


def _reject_damaged_utf8(name: str, data: bytes) -> None:
    """Raise UsageError if `data` has both invalid bytes and UTF-8 sequences, which Windows-1252 would garble."""
    text = data.decode(errors="replace")
    invalid_count = text.count("\ufffd")
    sequence_count = len(text) - len(text.encode("ascii", "ignore")) - invalid_count
    if 0 < invalid_count < MAX_INVALID_PER_SEQUENCE * sequence_count:
        line_number = text.count("\n", 0, text.index("\ufffd")) + 1
        raise UsageError(
            f"{name} has UTF-8 text and {invalid_count:,} invalid byte(s), the first on line {line_number:,}. Correct "
            "them; or, if the file has another encoding, specify it, for example --set input.encoding=windows-1252."
        )


def _require_text(name: str, data: bytes) -> None:
    if not re.search(rb"\S", data):
        raise UsageError(f"{name} is empty. Export it again, or remove it from the input.")
    prefix = data[:2000]
    if len(re.findall(rb"[\x00-\x08\x0e-\x1a]", prefix)) > 1 + len(prefix) / 10:
        raise UsageError(
            f"{name} contains binary data in an unsupported format. "
            "If it is text in another encoding, specify it, for example --set input.encoding=utf-16-le."
        )
    if re.match(rb"\s*<(\?xml|!doctype|html)", prefix, re.IGNORECASE):
        raise UsageError(f"{name} contains a web page or XML, not a table. Export it as CSV or Parquet.")
