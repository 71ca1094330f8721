"""A stand-alone page that compares models."""

from collections.abc import Mapping, Sequence
from typing import Any

from recpipe.report import charts
from recpipe.report.blocks import Table
from recpipe.report.render import render_page, render_section


def render_leaderboard(
    title: str,
    header_lines: Sequence[str],
    header: Sequence[str],
    rows: Sequence[Sequence[Any]],
    metric: str,
    estimates: Mapping[str, charts.Estimate],
) -> str:
    """Return the HTML. `estimates` holds each model's value of `metric` and its interval, in drawing order."""
    chart = charts.draw_interval_chart(metric, {metric: estimates}, metric, "Lines are 95% intervals.", from_zero=False)
    return render_page(
        title, header_lines, [render_section("models", "", [Table("Models", header, rows, wide=True), chart])]
    )
