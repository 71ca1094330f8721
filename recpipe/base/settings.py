"""The base class of settings sections, and the types that they share."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict


class SettingsSection(BaseModel):
    """A group of settings. Unknown keys are errors, so a typo cannot silently leave a default in force."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> Self:
        """Build the section from a manifest without validating it, since another version may have written it.

        Unknown keys are ignored, and missing keys take their defaults.
        """
        fields = {}
        for name, field in cls.model_fields.items():
            if (key := field.alias or name) in values:
                is_section = isinstance(field.default, SettingsSection)
                fields[name] = type(field.default).from_stored(values[key]) if is_section else values[key]
        return cast(Self, cls.model_construct(**fields))


def suggest_choice(name: str, valid_names: list[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or lists them all."""
    matches = get_close_matches(name.lower(), valid_names, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from {', '.join(valid_names)}."


Task = Literal["ranking", "rating"]
Auto = Literal["auto"]
