"""The memory available to a run, and the peak memory of a step."""

from pathlib import Path
from threading import Event, Thread
from typing import Self

import psutil

_SAMPLE_INTERVAL_SECONDS = 0.02
_CGROUP_LIMIT_PATHS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def get_host_memory() -> int:
    """Return the smaller of the host's and the container's memory, in bytes."""
    limits = [text for path in _CGROUP_LIMIT_PATHS if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min([psutil.virtual_memory().total, *map(int, limits)])


class PeakMemory:
    """The process's largest resident size during a block. Sampled, as the kernel keeps only a lifetime peak."""

    def __enter__(self) -> Self:
        self.peak, self._process, self._done = 0, psutil.Process(), Event()
        self._sampler = Thread(target=self._sample_until_done, daemon=True)
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        self._update_peak()

    def _sample_until_done(self) -> None:
        while not self._done.wait(_SAMPLE_INTERVAL_SECONDS):
            self._update_peak()

    def _update_peak(self) -> None:
        self.peak = max(self.peak, self._process.memory_info().rss)
