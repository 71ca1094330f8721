"""Decompresses files and extracts the data files of zip and tar archives."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import IO, Any

import pyarrow as pa

from recpipe.base.errors import UsageError
from recpipe.sources.files.discovery import is_data_file
from recpipe.sources.limits import CHUNK_BYTES, DecompressionLimiter, make_field_size_error

ZIP_MAGIC = b"PK\x03\x04"
MAX_NESTING_DEPTH = 3  # a gzipped archive of gzipped files
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(pa.BufferReader(file.read()), "zstd"),
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


def unpack_file(
    name: str, file: IO[bytes], limiter: DecompressionLimiter, depth: int = 0
) -> Iterator[tuple[str, io.BytesIO]]:
    """Yield the name and bytes of each data file in `file`. Formats are detected by magic number, not extension."""
    prefix = file.read(512)
    file.seek(0)
    if depth > MAX_NESTING_DEPTH:
        raise UsageError(f"{name} has over {MAX_NESTING_DEPTH} nested levels of compression. Extract it first.")
    if opener := next((opener for magic, opener in DECOMPRESSORS.items() if prefix.startswith(magic)), None):
        yield from unpack_file(name, _read_into_memory(name, opener(file), limiter), limiter, depth + 1)
    elif prefix[257:262] == b"ustar" or (prefix.startswith(ZIP_MAGIC) and not _is_workbook(file)):
        members = _list_zip_members(file) if prefix.startswith(ZIP_MAGIC) else _list_tar_members(file)
        if not members:
            raise UsageError(f"The archive {name} holds no data files. Extract it, and specify the files to read.")
        for member, open_member in sorted(members.items()):
            member_name = f"{name}/{member}"
            yield from unpack_file(
                member_name, _read_into_memory(member_name, open_member(), limiter), limiter, depth + 1
            )
    else:
        file.seek(0)
        yield name, file if isinstance(file, io.BytesIO) else _read_into_memory(name, file, limiter)


def _read_into_memory(name: str, stream: IO[bytes], limiter: DecompressionLimiter) -> io.BytesIO:
    buffer = io.BytesIO()
    for chunk in limiter.read_chunks(stream):
        if len(chunk) == CHUNK_BYTES and b"\n" not in chunk and b"\r" not in chunk:
            raise make_field_size_error(name)
        buffer.write(chunk)
    buffer.seek(0)
    return buffer


def _is_workbook(file: IO[bytes]) -> bool:
    return "xl/workbook.xml" in zipfile.ZipFile(file).namelist()


def _list_zip_members(file: IO[bytes]) -> dict[str, Callable[..., Any]]:
    archive = zipfile.ZipFile(file)
    return {name: lambda name=name: archive.open(name) for name in archive.namelist() if _is_data_member(name)}


def _list_tar_members(file: IO[bytes]) -> dict[str, Callable[..., Any]]:
    archive = tarfile.TarFile(fileobj=file)
    return {
        info.name: lambda info=info: archive.extractfile(info)
        for info in archive
        if info.isfile() and _is_data_member(info.name)
    }


def _is_data_member(member: str) -> bool:
    return is_data_file(member) and not any(part.startswith((".", "_")) for part in PurePath(member).parts)
