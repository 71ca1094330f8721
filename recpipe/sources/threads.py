"""Parallel map over columns or blocks. A polars Series operation uses one core and releases the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import polars as pl


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to `items` in a thread pool. Raise the exception of the first item, in order, that fails."""
    items = list(items)
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(pl.thread_pool_size(), 8)) as pool:
        return list(pool.map(function, items))
