"""Load and validate settings from a YAML file and overrides. Invalid settings raise one `UsageError`."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from recpipe.base.errors import UsageError
from recpipe.base.settings import suggest_choice
from recpipe.config.presets import expand_preset
from recpipe.config.settings import Settings
from recpipe.models.registry import DEFAULT_MODEL, MODELS
from recpipe.store.s3.path import is_url


class _SettingsLoader(yaml.SafeLoader):
    """Parses only plain decimal integers. YAML 1.1 would parse the ids 007, 1_2 and 10:30 as 7, 12 and 630."""

    def construct_decimal_int(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"0|-?[1-9][0-9]*", node.value) else str(node.value)


_SettingsLoader.add_constructor("tag:yaml.org,2002:int", _SettingsLoader.construct_decimal_int)


def load_settings(config: Path | None = None, *overrides: Mapping[str, Any]) -> Settings:
    tree = expand_preset(load_settings_tree(config, *overrides))
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise UsageError(_format_validation_error(error, tree)) from None


def load_settings_tree(config: Path | None = None, *overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the merged settings without validation. Later overrides take precedence; keys are nested or dotted."""
    tree = _read_config_file(config) if config else {}
    for override in overrides:
        _merge_overrides(tree, override)
    return tree


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `section.key=value` strings. A value that is not valid YAML, such as `%d/%m/%Y`, stays a string."""
    parsed = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set {assignment} is not of the form section.key=value, as in --set export.k=20.")
        try:
            value = yaml.load(text, _SettingsLoader)
        except yaml.YAMLError, ValueError:
            value = text
        is_punctuation = text and not any(character.isalnum() for character in text)  # a separator, such as | or ::
        parsed[key.strip()] = text if is_punctuation else value
    return parsed


def _read_config_file(config: Path) -> dict[str, Any]:
    if is_url(config):
        raise UsageError("The config must be a local file, not a URL. Download it first.")
    try:
        loaded = yaml.load(config.read_bytes(), _SettingsLoader) or {}
    except OSError as error:
        raise UsageError(f"Cannot read the config file {config}: {error.strerror}. Check the path.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{config} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(loaded, dict):
        raise UsageError(f"{config} must be a mapping of settings sections, such as `model: {{name: lightgcn}}`.")
    tree: dict[str, Any] = {}
    _merge_overrides(tree, {key: value for key, value in loaded.items() if value is not None})

    def resolve_relative_path(path: Any) -> Any:
        if isinstance(path, list):
            return [resolve_relative_path(element) for element in path]
        return str(config.parent / Path(path).expanduser()) if isinstance(path, str) and not is_url(path) else path

    if isinstance(inputs := tree.get("input"), dict):
        inputs.update({key: resolve_relative_path(inputs[key]) for key in ("interactions", "items") if key in inputs})
    if isinstance(validate_section := tree.get("validate"), dict) and isinstance(
        validate_section.get("expectations"), str
    ):
        validate_section["expectations"] = resolve_relative_path(validate_section["expectations"])
    return tree


def _merge_overrides(tree: dict[str, Any], override: Mapping[str, Any]) -> None:
    for dotted_key, value in override.items():
        key, _, subkey = str(dotted_key).partition(".")
        if subkey or isinstance(value, Mapping):
            if not isinstance(tree.get(key), dict):
                tree[key] = {}
            nested_override = {subkey: value} if subkey else value
            # Event types are user data and may contain dots.
            tree[key].update(nested_override) if key == "event_weights" else _merge_overrides(
                tree[key], nested_override
            )
        else:
            tree[key] = value


def _format_validation_error(error: ValidationError, tree: dict[str, Any]) -> str:
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        path, valid_keys = _resolve_error_location(problem["loc"], tree)
        key = ".".join(path)
        if problem["type"] == "extra_forbidden":
            return f"There is no setting {key}. {_suggest_setting(path, valid_keys, tree)}"
        if problem["type"] == "value_error":
            reason = str(problem["ctx"]["error"])
            return f"Bad setting{' ' if key else ''}{key}: {reason}{'' if reason[-1] in '.?' else '.'}"
        expected = problem["msg"].removeprefix("Input should be ")
        if problem["type"] == "model_type":
            expected = "a section of keys, such as model.name"
        problems.setdefault(f"{key}={problem['input']!r}", []).append(expected)
    setting, alternatives = next(iter(problems.items()))
    return f"Bad setting {setting}: it should be {', or '.join(alternatives)}."


def _suggest_setting(path: list[str], valid_keys: list[str], tree: dict[str, Any]) -> str:
    """Return a hint for the unknown key at `path`: the models or sections that have it, or a similar valid key."""
    model_names = [name for name, model in MODELS.items() if path[-1] in model.settings_class.model_fields]
    if path[:-1] == ["model"] and model_names:
        model_name = tree["model"].get("name", DEFAULT_MODEL)
        return f"{model_name} lacks it. Name a model that has it, with --model: {', '.join(model_names)}."
    sections = [
        field.alias or name
        for name, field in Settings.model_fields.items()
        if isinstance(field.default, BaseModel) and path[-1] in type(field.default).model_fields
    ]
    if len(path) == 1 and (parent_sections := sections + ["model"] * bool(model_names)):
        return f"Did you mean {' or '.join(f'{section}.{path[0]}' for section in parent_sections)}?"
    return suggest_choice(path[-1], valid_keys)


def _resolve_error_location(location: tuple[int | str, ...], tree: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Return the setting's path for a pydantic `location`, without union member names, and its valid sibling keys."""
    section: Any = Settings
    node: Any = tree
    path: list[str] = []
    valid_keys: list[str] = []
    for part in location:
        if isinstance(part, int) and isinstance(node, list):
            node = node[part]
        elif isinstance(section, type) and issubclass(section, BaseModel):
            fields = {field.alias or name: field.annotation for name, field in section.model_fields.items()}
            valid_keys, section = list(fields), fields.get(str(part))
            node = node.get(part) if isinstance(node, dict) else None
        else:
            break
        path.append(str(part))
        # A model section's valid keys depend on its name.
        name = node.get("name", DEFAULT_MODEL if path == ["model"] else None) if isinstance(node, dict) else None
        if path[0] == "model" and isinstance(name, str) and name in MODELS:
            section = MODELS[name].settings_class
    return path, valid_keys
