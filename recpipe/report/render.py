"""Renders blocks as HTML. The templates escape every value, and the page's policy forbids scripts and requests."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import compress
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from recpipe.report.blocks import Badge, Bar, Block, Link, Table, Tone
from recpipe.report.text import escape_controls_multiline, format_value

_NUMBER_PATTERN = re.compile(r"[-+]?\d[\d,.]*(%| s| [kMG]B| to -?[\d.]+)?")


def render_page(
    title: str,
    header_lines: Sequence[str],
    fragments: Iterable[Markup],
    tone: Tone = "neutral",
    labels: Sequence[str] = (),
    attention: Sequence[tuple[Badge, str]] = (),
    link: Link | None = None,
) -> str:
    style = Markup((files("recpipe.report") / "templates" / "style.css").read_text(encoding="utf-8"))
    return (
        _get_environment()
        .get_template("page.html")
        .render(
            title=title,
            header_lines=header_lines,
            fragments=fragments,
            tone=tone,
            labels=labels,
            attention=attention,
            link=link,
            style=style,
        )
    )


def render_section(anchor: str, title: str, section_blocks: Iterable[Block | None]) -> Markup:
    """Return empty markup if all of `section_blocks` are None."""
    visible_blocks = [
        _drop_empty_columns(block) if isinstance(block, Table) else block for block in section_blocks if block
    ]
    visible_blocks.sort(key=lambda block: isinstance(block, Table) and block.collapsed)
    template = _get_environment().get_template("section.html")
    return Markup(template.render(anchor=anchor, title=title, section_blocks=visible_blocks) if visible_blocks else "")


def render_navigation(titles: dict[str, str]) -> Markup:
    links = (_render_cell(Link(title, f"#{anchor}")) for anchor, title in titles.items())
    return Markup("<nav>{}</nav>").format(Markup(" ").join(links))


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("recpipe.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape_controls_multiline(str(value)),
    )
    environment.globals |= {"render_cell": _render_cell, "find_numeric_columns": _find_numeric_columns}
    return environment


def _render_cell(value: Any) -> Markup:
    """`bdi` keeps right-to-left text from reordering adjacent text."""
    match value:
        case Badge():
            return Markup('<span class="badge {}">{}</span>').format(value.tone, value.text)
        case Link():
            return Markup('<a href="{}">{}</a>').format(value.target, format_value(value.text))
        case Bar():
            width = 100 * max(value.value, 0) / (value.row_maximum or 1)
            bar = Markup('<span>{}<span class="bar"><i style="width:{:.0f}%"></i></span></span>')
            return bar.format(format_value(value.value), width)
        case list() if value:
            return Markup("<ul>{}</ul>").format(
                Markup().join(Markup("<li>{}</li>").format(_render_cell(entry)) for entry in value)
            )
    return Markup("<bdi>{}</bdi>").format(text) if (text := format_value(value)) else Markup()


def _drop_empty_columns(table: Table) -> Table:
    is_used = [any(map(format_value, column)) for column in zip(*table.rows, strict=True)]
    rows = [list(compress(row, is_used)) for row in table.rows]
    return replace(table, header=list(compress(table.header, is_used)), rows=rows)


def _find_numeric_columns(rows: Sequence[Sequence[Any]]) -> set[int]:
    columns = ([format_value(value) for value in column if value is not None] for column in zip(*rows, strict=True))
    return {
        index
        for index, texts in enumerate(columns)
        if index and any(texts) and all(map(_NUMBER_PATTERN.fullmatch, filter(None, texts)))
    }
