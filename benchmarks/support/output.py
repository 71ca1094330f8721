"""Markdown tables and charts."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

CHART_DIRECTORY = Path(__file__).parents[2] / "build" / "charts"


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table, flushing each row as it is computed."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print("|", " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)


def format_usage(seconds: float, peak_gib: float) -> str:
    return f"{seconds:.{1 if seconds < 100 else 0}f} s, {peak_gib:.1f} GiB"


def save_chart(figure: Any, name: str) -> None:
    CHART_DIRECTORY.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := CHART_DIRECTORY / f"{name}.png", dpi=90, bbox_inches="tight")
    print(f"\nWrote {path}")
