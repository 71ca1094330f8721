"""A run's settings as dotted keys, and how they differ from the defaults."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from recpipe.config.load import parse_assignments
from recpipe.config.presets import PRESETS
from recpipe.config.settings import Settings
from recpipe.models.registry import MODELS
from recpipe.store.runs.records import RunRecord

WITHHELD_URL = "(address withheld)"  # a webhook's URL is a credential, and reports are shared


def flatten_settings(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values by dotted key, with `WITHHELD_URL` in place of each HTTP URL."""
    flat_settings: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            flat_settings |= flatten_settings(value, f"{prefix}{key}.")
        else:
            is_url = isinstance(value, str) and value.lower().startswith(("http://", "https://"))
            flat_settings[prefix + key] = WITHHELD_URL if is_url else value
    return flat_settings


def get_changed_settings(record: RunRecord) -> dict[str, Any]:
    """Return the settings that differ from the model's defaults, except `input.interactions` and `model.name`."""
    settings = flatten_settings(record.settings)
    settings.pop("input.interactions", None)
    if (model_name := settings.pop("model.name", None)) not in MODELS:  # failed early, or from another version
        return {}
    defaults = _get_default_settings(model_name)
    return {key: value for key, value in settings.items() if value != defaults.get(key)}


def find_preset(record: RunRecord) -> str | None:
    """Return the name of the preset whose model and settings the run has."""
    settings = flatten_settings(record.settings)
    for name, preset in PRESETS.items():
        expected = flatten_settings({"model.name": preset.model, **preset.sections})
        if all(settings.get(key) == value for key, value in expected.items()):
            return name
    return None


def format_assignments(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={format_yaml_value(value)}" for key, value in settings.items()]


def format_yaml_value(value: Any) -> str:
    """Return text that `--set` parses to `value`. A string is quoted only if it would parse differently without."""
    if isinstance(value, str) and value.isprintable() and parse_assignments([f"key={value}"])["key"] == value:
        return value
    return json.dumps(value, ensure_ascii=False)


@cache
def _get_default_settings(model_name: str) -> dict[str, Any]:
    return flatten_settings(Settings.model_validate({"model": {"name": model_name}}).model_dump(mode="json"))
