"""Tables and lines for the terminal. Markup is disabled and control characters are escaped in all values."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recpipe.report.text import escape_controls_multiline, format_value

_LOG_WIDTH = 140


def print_line(line: str = "") -> None:
    print(escape_controls_multiline(line))


def print_rows(rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        print_table(list(rows[0]), (row.values() for row in rows))
    else:
        print("Nothing to show.")


def print_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(Text(format_value(name)), overflow="fold", no_wrap=name in ("stage", "run"))
    for row in rows:
        table.add_row(*(Text(format_value(value)) for value in row))
    console = Console()
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    console.print(table, end="")
    console.line()
