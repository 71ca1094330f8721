"""The content blocks of a page. Sections return them, and `render` converts them to HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

Tone = Literal["good", "warn", "bad", "neutral"]


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone


@dataclass(frozen=True)
class Link:
    text: str
    target: str


@dataclass(frozen=True)
class Bar:
    """A value, drawn with a bar whose length is relative to `row_maximum`."""

    value: float
    row_maximum: float


@dataclass(frozen=True)
class Table:
    """A cell is a scalar, a `Badge`, `Link` or `Bar`, or a list, which is rendered with one entry per line."""

    kind: ClassVar = "table"
    title: str
    header: Sequence[str]  # empty for a table of names and values
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    wide: bool = False
    collapsed: bool = False


@dataclass(frozen=True)
class Chart:
    kind: ClassVar = "chart"
    title: str
    svg: str
    legend: Sequence[str]
    caption: str = ""


@dataclass(frozen=True)
class Text:
    kind: ClassVar = "text"
    title: str
    caption: str
    code: str = ""


Block = Table | Chart | Text
