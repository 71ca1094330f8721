"""Progress on stderr: bars on a terminal, and otherwise a line every few seconds."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from rich.console import Console

from recpipe.base.progress import LineDisplay, use_display
from recpipe.report.text import escape_controls_multiline

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_DELAY_SECONDS = 0.3  # a shorter task shows no bar


class _BarDisplay:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    @contextmanager
    def track_task(self, label: str, total: int | None) -> Iterator[Callable[[], None]]:
        start_time, bar = time.monotonic(), self.progress.add_task(label, total=total, visible=total is None)
        try:
            yield lambda: self.progress.update(
                bar, advance=1, visible=time.monotonic() - start_time > _BAR_DELAY_SECONDS
            )
        finally:
            self.progress.remove_task(bar)

    def print_line(self, line: str) -> None:
        self.progress.console.print(
            escape_controls_multiline(line), style="dim", markup=False, emoji=False, highlight=False
        )


def _print_line(line: str) -> None:
    print(escape_controls_multiline(line), file=sys.stderr, flush=True)


@contextmanager
def show_progress_on_terminal() -> Iterator[None]:
    console = Console(stderr=True)
    with redirect_stdout(sys.stderr):  # stdout is for the result alone, whatever a library prints
        if console.is_terminal:
            from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn(compact=True)
            with (
                Progress(*columns, console=console, transient=True, refresh_per_second=4) as bars,
                use_display(_BarDisplay(bars)),
            ):
                yield
        else:
            with use_display(LineDisplay(_print_line)):
                yield
