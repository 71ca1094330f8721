"""Builds the commented config that `recpipe init` writes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from recpipe.config.settings import Settings
from recpipe.data.validation.rows import drop_malformed_rows
from recpipe.models.registry import DEFAULT_MODEL
from recpipe.schemas.stage_results import IngestResult
from recpipe.sources.aliases import OPTIONAL_LOG
from recpipe.sources.catalogue import read_catalogue
from recpipe.sources.events import read_events
from recpipe.sources.feedback import get_default_weight, resolve_target_types
from recpipe.sources.registry import open_inputs
from recpipe.sources.settings import InputSettings
from recpipe.store.s3.path import is_url

MAX_EVENT_TYPES = 20


def build_starter_config(settings: Settings, config_directory: Path) -> tuple[str, IngestResult]:
    """Return a config to save in `config_directory`, and how the log was read. Explicit `settings` are preserved."""
    input_settings = settings.input
    inputs = open_inputs(input_settings)
    events, result = read_events(inputs.log, input_settings)
    explicit_settings = settings.model_dump(mode="json", exclude_unset=True)
    explicit_settings["input"]["interactions"] = [
        _make_relative(config_directory, path) for path in input_settings.interactions
    ]
    if input_settings.items and inputs.catalogue:
        read_catalogue(inputs.catalogue, input_settings)
        explicit_settings["input"]["items"] = _make_relative(config_directory, input_settings.items)
    explicit_settings["input"]["columns"] = _build_column_settings(result) | explicit_settings["input"].get(
        "columns", {}
    )

    well_formed = drop_malformed_rows(events, settings.validation)
    suggestions = _build_suggestions(well_formed, input_settings)
    lines = [f"# {line}" for line in _describe_log(well_formed, result)]
    for section in dict.fromkeys([*suggestions, *explicit_settings]):
        values, suggested = explicit_settings.get(section) or {}, suggestions.get(section, {})
        if section in explicit_settings and not isinstance(explicit_settings[section], dict):
            lines += ["", f"{section}: {_format_yaml(explicit_settings[section])}"]
            continue
        lines += ["", f"{section}:"]
        for key in dict.fromkeys([*suggested, *values]):
            example, comment = suggested.get(key, (None, ""))
            setting = (
                f"  {key}: {_format_yaml(values[key])}" if key in values else f"  # {key}: {_format_yaml(example)}"
            )
            lines.append(f"{setting:<56}  # {comment}" if comment else setting)
    return "\n".join(lines) + "\n", result


def _make_relative(config_directory: Path, path: str) -> str:
    """Return `path` relative to `config_directory`, unless it is absolute or a URL."""
    return (
        path
        if is_url(path) or Path(path).expanduser().is_absolute()
        else os.path.relpath(Path(path), config_directory.resolve())
    )


def _build_column_settings(result: IngestResult) -> dict[str, str | int]:
    """Return the value of `input.columns`. An optional role, or a name that some files lack, is left to detection."""
    if all(name == f"column {result.positions[role]}" for role, name in result.columns.items()):
        return {role: result.positions[role] for role in result.columns}
    return {role: name for role, name in result.columns.items() if name in result.header and role not in OPTIONAL_LOG}


def _describe_log(events: pl.DataFrame, result: IngestResult) -> Iterator[str]:
    users, items = (events[side].drop_nulls().n_unique() for side in ("user", "item"))
    yield "Settings for `recpipe run --config FILE`. To change one that starts with #, remove the #."
    yield f"Found {events.height:,} valid rows in {len(result.files):,} file(s): {users:,} users and {items:,} items."
    if events["timestamp"].count():
        first, last = events.select(pl.min("timestamp").dt.date(), last=pl.max("timestamp").dt.date()).row(0)
        yield f"They run from {first} to {last}."
    if result.unused_columns:
        yield f"Columns that are not used: {_format_yaml(result.unused_columns)}"


def _build_suggestions(events: pl.DataFrame, input_settings: InputSettings) -> dict[str, dict[str, Any]]:
    """Return an (example value, comment) pair for each setting that may apply to this log, by section."""
    input_section: dict[str, Any] = {
        "interactions": (None, "files, directories or globs"),
        "columns": (None, "names, or positions from 1; false uses none"),
        "items": ("catalogue.csv", "titles, categories and availability"),
        "filter": ("user <> 'test'", "an SQL condition that rows must meet"),
    }
    validate_section: dict[str, Any] = {
        "min_user_interactions": (1, "distinct items that a user needs"),
        "min_item_interactions": (1, "distinct users that an item needs"),
        "duplicates": ("keep", "drop counts equal rows once"),
    }
    if events["timestamp"].count():
        input_section["timezone"] = (input_settings.timezone, "of times written without an offset")
    if events["event"].count():
        types = events["event"].drop_nulls().value_counts().sort("count", "event", descending=[True, False])
        weights = {name: get_default_weight(name) for name in types["event"][:MAX_EVENT_TYPES]}
        input_section["event_weights"] = (weights, "0 excludes a type")
        positive_types = [name for name, weight in weights.items() if weight > 0]
        if targets := resolve_target_types(positive_types, "auto") or positive_types:
            input_section["target_event_types"] = (targets, "the types to predict")
    if events["rating"].count():
        scale = events.select(pl.min("rating"), high=pl.max("rating")).cast(pl.Float64).row(0)
        validate_section["rating_scale"] = ([round(end, 4) for end in scale], "the lowest and highest found")
    if return_count := (events["weight"] < 0).sum():
        validate_section["returns"] = ("ignore", f"{return_count:,} found; cancel also drops what was returned")
    return {
        "input": input_section,
        "validate": validate_section,
        "model": {"name": (DEFAULT_MODEL, "see `recpipe models`")},
        "export": {"k": (50, "items in each user's list")},
    }


def _format_yaml(value: Any) -> str:
    """Format `value` as single-line YAML, so that a column name cannot inject another setting."""
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=2**30).strip()
    if len(text.splitlines()) > 1:
        text = yaml.safe_dump([value], default_flow_style=True, default_style='"', sort_keys=False, width=2**30).strip()
    return text[1:-1]
