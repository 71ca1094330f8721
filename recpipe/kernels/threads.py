"""Thread pools that process batches in parallel."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from recpipe.base.progress import track_progress

_QUEUED_BATCHES_PER_THREAD = 32  # bounds the results that are held in memory


def map_batches[T, R](function: Callable[[T], R], batches: Sequence[T]) -> Iterator[R]:
    """Yield `function(batch)` in order, computing each batch on one thread.

    A batch is too small for intra-op parallelism, and its arrays stay in one core's cache.
    """
    thread_count = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for start in range(0, len(batches), _QUEUED_BATCHES_PER_THREAD * thread_count):
                yield from pool.map(function, batches[start : start + _QUEUED_BATCHES_PER_THREAD * thread_count])
    finally:
        torch.set_num_threads(thread_count)  # the initializer also changed the default for new threads


def run_batches[T](function: Callable[[T], object], batches: Sequence[T], label: str) -> None:
    """Call `function` on each batch for its side effects, and report progress under `label`."""
    with track_progress(label, len(batches)) as advance:
        for _ in map_batches(function, batches):
            advance()


def run_in_shared_pool[T](function: Callable[[T], object], batches: Sequence[T]) -> None:
    """Call `function` on each batch, in the calling thread and a persistent pool.

    This is for compiled work of a few milliseconds, where starting threads would dominate.
    """
    pending_batches, thread_count = iter(batches), torch.get_num_threads()

    def process_pending_batches() -> None:
        for batch in pending_batches:
            function(batch)

    futures = [
        _get_shared_pool(os.getpid(), thread_count).submit(process_pending_batches)
        for _ in range(min(thread_count, len(batches)) - 1)
    ]
    try:
        process_pending_batches()
    finally:
        for future in futures:
            future.result()


@cache
def _get_shared_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Return a cached pool. `process_id` is in the cache key because threads do not survive a fork."""
    return ThreadPoolExecutor(thread_count)
