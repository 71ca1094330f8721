"""Charts, drawn by pygal as plain SVG. The page's style sheet colours them, and they need no script."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pygal
from pygal.etree import etree
from pygal.style import Style

from recpipe.report.blocks import Chart
from recpipe.report.text import escape_controls, format_interval, truncate_text

Point = tuple[float, float | None]
Estimate = tuple[float, float | None, float | None]  # a value and its interval
Ticks = list[tuple[float, str]]

_STYLE = Style(label_font_size=12, major_label_font_size=12, title_font_size=12, value_font_size=12)
_MIN_SPAN = 1e-9  # of an axis; pygal loops forever on a shorter one
_WIDTH, _HEIGHT = 400, 250
_MAX_POINTS, _MAX_DOTS, _MAX_LABEL_LENGTH = 800, 40, 22


def draw_line_chart(
    title: str,
    series: Mapping[str, Sequence[Point]],
    x_label: str,
    y_label: str,
    caption: str = "",
    category_names: Sequence[str] = (),
    from_zero: bool = False,
) -> Chart | None:
    """With `category_names`, each x is an index into them. Return None if no point has a finite y."""
    finite_series = {
        name: [(x, y) for x, y in points if y is not None and math.isfinite(y)] for name, points in series.items()
    }
    finite_series = {name: points for name, points in finite_series.items() if points}
    if not finite_series:
        return None
    xs, ys = zip(*(point for points in finite_series.values() for point in points), strict=True)
    x_ticks = _compute_category_ticks(category_names) if category_names else _compute_ticks(xs)
    chart = _create_chart(
        x_ticks,
        _compute_ticks([*ys, 0] if from_zero else ys),
        x_label,
        y_label,
        margin_right=36 if category_names else 16,
    )
    for name, points in finite_series.items():
        if len(points) > _MAX_DOTS:
            step = math.ceil(len(points) / _MAX_POINTS)
            chart.add("", [*points[:-1:step], points[-1]], show_dots=False)
        else:
            tooltips = (
                f"{name}, {category_names[int(x)] if category_names else _format_number(x)}: {_format_number(y)}"
                for x, y in points
            )
            chart.add(
                "",
                [
                    {"value": point, "tooltip": escape_controls(tooltip)}
                    for point, tooltip in zip(points, tooltips, strict=True)
                ],
            )
    return Chart(title, _render_svg(chart, title), list(finite_series) if len(series) > 1 else [], caption)


def draw_interval_chart(
    title: str, series: Mapping[str, Mapping[str, Estimate]], x_label: str, caption: str = "", from_zero: bool = True
) -> Chart | None:
    """Draw a row for each label, with a dot and an error bar for each series."""
    series = {name: estimates for name, estimates in series.items() if estimates}
    row_labels = list(dict.fromkeys(label for estimates in series.values() for label in estimates))
    if not row_labels:
        return None
    bounds = [
        bound
        for estimates in series.values()
        for estimate in estimates.values()
        for bound in estimate
        if bound is not None
    ]
    y_ticks = [
        (-float(row), truncate_text(escape_controls(label), _MAX_LABEL_LENGTH)) for row, label in enumerate(row_labels)
    ]
    height = 70 + len(row_labels) * (18 + 13 * len(series))
    chart = _create_chart(
        _compute_ticks([*bounds, 0] if from_zero else bounds, 4),
        y_ticks,
        x_label,
        "",
        height=height,
        range=(0.5 - len(row_labels), 0.5),
    )
    for series_index, (name, estimates) in enumerate(series.items()):
        points: list[Any] = []
        for label, (value, low, high) in estimates.items():
            y = -row_labels.index(label) - 0.55 * ((series_index + 0.5) / len(series) - 0.5)
            tooltip = f"{name}, {label}: {value:.4f}" + ("" if low is None else f" ({format_interval((low, high))})")
            dot = {"value": (value, y), "tooltip": escape_controls(tooltip), "node": {"r": 4}}
            low_point, high_point = (
                {"value": (value if bound is None else bound, y), "node": {"r": 0}} for bound in (low, high)
            )
            points += [low_point, dot, high_point, (value, None)]
        chart.add("", points, allow_interruptions=True)
    return Chart(title, _render_svg(chart, title), list(series) if len(series) > 1 else [], caption)


def draw_bubble_chart(title: str, points: Sequence[tuple[float, float, float, str, str]], caption: str) -> Chart:
    """Draw a scatter plot without axes. Each point is `(x, y, size, label, tooltip)`."""
    xs, ys, sizes, *_ = zip(*points, strict=True)
    # Both axes share one scale, which preserves distances and does not magnify rounding noise.
    half_extent = 0.62 * max(max(xs) - min(xs), max(ys) - min(ys), 1e-6)
    centre = (max(xs) + min(xs)) / 2, (max(ys) + min(ys)) / 2
    chart = _create_chart([], [], "", "", height=340, xrange=(-1.1, 1.1), range=(-1, 1), print_labels=True)
    max_radius = min(22, 110 / len(points) ** 0.5)
    dots = [
        {
            "value": ((x - centre[0]) / half_extent, (y - centre[1]) / half_extent),
            "label": label,
            "tooltip": escape_controls(tooltip),
            "node": {"r": 3 + max_radius * (size / max(sizes)) ** 0.5},
        }
        for x, y, size, label, tooltip in points
    ]
    chart.add("", dots, stroke=False)
    return Chart(title, _render_svg(chart, title, "map"), [], caption)


def _create_chart(x_ticks: Ticks, y_ticks: Ticks, x_label: str, y_label: str, **options: Any) -> Any:
    defaults: dict[str, Any] = {
        "width": _WIDTH,
        "height": _HEIGHT,
        "margin": 6,
        "margin_right": 16,
        "spacing": 6,
        "dots_size": 2.5,
    }
    if x_ticks:  # pygal's default is the data's range, which may be below `_MIN_SPAN`
        defaults |= {"xrange": (x_ticks[0][0], x_ticks[-1][0]), "range": (y_ticks[0][0], y_ticks[-1][0])}
    return pygal.XY(
        **defaults | options,
        x_labels=[{"value": value, "label": label} for value, label in x_ticks],
        y_labels=[{"value": value, "label": label} for value, label in y_ticks],
        show_x_labels=bool(x_ticks),
        show_y_labels=bool(y_ticks),
        x_title=escape_controls(x_label) or None,
        y_title=escape_controls(y_label) or None,
        truncate_label=-1,
        show_legend=False,  # pygal truncates names, so the template renders the legend
        style=_STYLE,
        css=[],
        js=[],
    )


def _render_svg(chart: Any, title: str, css_class: str = "") -> str:
    """Return the SVG without the script, styles and tooltip overlays that pygal adds to each chart."""
    root = chart.render_tree()
    for parent in list(root.iter()):
        for child in list(parent):
            is_unused = child.tag in ("defs", "desc") or (child.tag == "title" and parent.get("class") != "dots")
            if is_unused or not isinstance(child.tag, str) or "tooltip-overlay" in child.get("class", ""):
                parent.remove(child)
    del root.attrib["id"]
    root.attrib.update({"class": f"chart {css_class}".strip(), "role": "img", "aria-label": escape_controls(title)})
    return str(etree.tostring(root, encoding="unicode"))


def _compute_ticks(values: Sequence[float], max_intervals: int = 5) -> Ticks:
    """Return ticks at round numbers whose range includes all `values`."""
    low, high = min(values), max(values)
    if high - low <= max(1e-6 * abs(high), _MIN_SPAN):
        padding = max(abs(low) / 10, 0.001)
        low, high = (0, 1) if low == 0 else (low - padding, high + padding)
    unit = 10 ** math.floor(math.log10((high - low) / max_intervals))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * max_intervals >= high - low)
    if all(isinstance(value, int) for value in values):
        step = max(step, 1)
    return [
        (multiple * step, _format_number(multiple * step))
        for multiple in range(math.floor(low / step), math.ceil(high / step) + 1)
    ]


def _compute_category_ticks(names: Sequence[str]) -> Ticks:
    if len(names) == 1:
        return [(-1, ""), (0, escape_controls(names[0])), (1, "")]
    return [
        (index, escape_controls(names[index]))
        for index in sorted({round(third * (len(names) - 1) / 3) for third in range(4)})
    ]


def _format_number(value: float) -> str:
    """Return a short label at any magnitude. pygal loops forever if a label is too wide for the plot."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.5g}"
