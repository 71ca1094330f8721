"""Device selection, seeding and allocator settings for numeric stages."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from recpipe.base.errors import UsageError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_RETAINED_BYTES = 2**27


def choose_device(requested_device: str) -> torch.device:
    if requested_device == "cpu":
        return torch.device("cpu")
    has_gpu = torch.cuda.is_available()
    if requested_device == "cuda" and not has_gpu:
        raise UsageError("device is cuda, but PyTorch finds no GPU. Set device to auto or cpu.")
    return torch.device("cuda" if has_gpu else "cpu")


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Seed torch's generators inside the context, and restore the caller's random state on exit."""
    torch.set_flush_denormal(True)  # subnormal floats are many times slower
    try:
        with _retain_freed_memory(), torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def _retain_freed_memory() -> Iterator[None]:
    """Raise glibc's mmap and trim thresholds, so that freed blocks are reused.

    By default glibc unmaps a large block when it is freed, and the page faults cost as much as the training step.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.malloc_trim(_RETAINED_BYTES)  # polars, which the next stage may use, has a separate allocator
