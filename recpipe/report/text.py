"""Formats values as text without control characters, for pages and the terminal."""

import re
from datetime import datetime
from typing import Any

# Controls, which move a terminal's cursor; bidirectional overrides, which reorder their neighbours; lone surrogates.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_controls_multiline(text: str) -> str:
    return "\n".join(map(escape_controls, text.split("\n")))


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_value(value: Any) -> str:
    match value:
        case None | bool():
            return "yes" if value else ""
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4f}" if abs(value) < 1000 else f"{value:,.0f}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
        case list() | tuple():
            return ", ".join(map(format_value, value))
        case dict():
            return ", ".join(f"{format_value(key)}: {format_value(member)}" for key, member in value.items())
    return escape_controls(str(value))


def format_setting(value: Any) -> str:
    """Format a setting or a rating: floats have 4 significant digits, and False is `no` instead of empty."""
    return f"{value:.4g}" if isinstance(value, float) else "no" if value is False else format_value(value)


def format_interval(bounds: Any) -> str | None:
    return f"{bounds[0]:.4f} to {bounds[1]:.4f}" if bounds and bounds[0] is not None else None


def format_bytes(byte_count: float) -> str:
    scale, unit = next((pair for pair in ((1e9, "GB"), (1e6, "MB")) if byte_count >= pair[0]), (1e3, "kB"))
    return f"{byte_count / scale:.{1 if byte_count < 10 * scale else 0}f} {unit}"
