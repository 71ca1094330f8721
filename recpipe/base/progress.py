"""Progress reporting. Long loops call these functions, and the caller of the run installs the displays."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

_LINE_INTERVAL_SECONDS = 10


class Display(Protocol):
    def track_task(self, label: str, total: int | None) -> AbstractContextManager[Callable[[], None]]:
        """Show a task of `total` steps, and yield the function that advances it by one."""

    def print_line(self, line: str) -> None: ...


@dataclass(frozen=True)
class LineDisplay:
    """A display for logs: a long task prints a line with its remaining time every few seconds."""

    write_line: Callable[[str], None]

    @contextmanager
    def track_task(self, label: str, total: int | None) -> Iterator[Callable[[], None]]:
        start_time = last_line_time = time.monotonic()
        done_count = 0

        def advance_task() -> None:
            nonlocal done_count, last_line_time
            done_count += 1
            if total and (now := time.monotonic()) - last_line_time > _LINE_INTERVAL_SECONDS:
                last_line_time, remaining_seconds = now, (now - start_time) * (total - done_count) / done_count
                self.print_line(f"{label}: {done_count}/{total}, about {remaining_seconds:.0f} s left")

        yield advance_task

    def print_line(self, line: str) -> None:
        self.write_line(line)


_displays: ContextVar[tuple[Display, ...]] = ContextVar("displays", default=())
_metric_observer: ContextVar[Callable[[float, float], None] | None] = ContextVar("metric_observer", default=None)


@contextmanager
def use_display(display: Display) -> Iterator[None]:
    """Show the block's progress on `display`, as well as on the displays of enclosing blocks."""
    token = _displays.set((*(other for other in _displays.get() if other != display), display))
    try:
        yield
    finally:
        _displays.reset(token)


@contextmanager
def track_progress(label: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a task of `total` steps, and yield the function that advances it by one."""
    with ExitStack() as stack:
        callbacks = [stack.enter_context(display.track_task(label, total)) for display in _displays.get()]

        def advance_task() -> None:
            for callback in callbacks:
                callback()

        yield advance_task


def track_steps[T](steps: Sequence[T], label: str) -> Iterator[T]:
    with track_progress(label, len(steps)) as advance_task:
        for step in steps:
            yield step
            advance_task()


@contextmanager
def observe_validation_metrics(observer: Callable[[float, float], None]) -> Iterator[None]:
    """Pass each `(share_done, value)` that the block reports to `observer`, which may raise to stop the training."""
    token = _metric_observer.set(observer)
    try:
        yield
    finally:
        _metric_observer.reset(token)


def report_validation_metric(share_done: float, value: float) -> None:
    if observer := _metric_observer.get():
        observer(share_done, value)


def log_progress(line: str) -> None:
    """Print `line` on every display. It may reach Prefect's server, so it must contain no user id."""
    for display in _displays.get():
        display.print_line(line)
