"""Settings of the validate stage."""

import os
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, field_validator

from recpipe.base.settings import SettingsSection
from recpipe.data.drift.settings import CHECKS, Check
from recpipe.store.s3.path import is_url


class ValidateSettings(SettingsSection):
    rating_scale: tuple[float, float] | None = Field(
        None, description="Lowest and highest valid rating, such as [1, 5]; unset, it is inferred."
    )
    zero_rating: Literal["auto", "unrated", "lowest"] = Field(
        "auto", description="Whether a rating of 0 means unrated or is the lowest rating; auto infers it, or stops."
    )
    max_rejected_share: float = Field(
        0.1, ge=0, le=1, description="Largest share of rows that may be malformed before the run stops."
    )
    duplicates: Literal["keep", "drop"] = Field(
        "keep", description="Whether rows that are equal in every role count as repeats, or only once."
    )
    returns: Literal["ignore", "cancel"] = Field(
        "ignore", description="Whether a purchase stands when all of it was returned, or is quarantined too."
    )
    min_user_interactions: int = Field(1, ge=1, description="Set aside users with fewer distinct items than this.")
    min_item_interactions: int = Field(1, ge=1, description="Set aside items with fewer distinct users than this.")
    expectations: list[dict[str, Any]] = Field(
        [], description="Your own Great Expectations checks of the kept rows: a list, or the path of a suite."
    )
    checks: dict[str, Check] = Field(
        {}, description="`severity` and `threshold` of any check against earlier releases, by its name."
    )

    @field_validator("expectations", mode="before")
    @classmethod
    def _load_suite(cls, value: Any) -> Any:
        """Read a suite file at load time, so that editing it changes the settings and the cache key."""
        if isinstance(value, str | os.PathLike):
            if is_url(value):
                raise ValueError("the suite must be a file on this machine, not a URL")
            try:
                suite = yaml.safe_load(Path(value).read_bytes())
            except (OSError, yaml.YAMLError) as error:
                raise ValueError(f"cannot read the suite {value}: {' '.join(str(error).split())}") from None
            value = suite.get("expectations") if isinstance(suite, dict) else suite
        if not isinstance(value, list) or not all(isinstance(entry, dict) and "type" in entry for entry in value):
            raise ValueError(
                "expected a list of expectations, each with a type such as expect_column_values_to_be_in_set"
            )
        return value

    @field_validator("checks", mode="before")
    @classmethod
    def _require_known_checks(cls, value: Any) -> Any:
        for name, check in value.items() if isinstance(value, dict) else ():
            if name not in CHECKS:
                raise ValueError(f"there is no check {name!r}. Choose from {', '.join(CHECKS)}")
            if not isinstance(check, Check) and not (isinstance(check, dict) and check.keys() <= {*Check.model_fields}):
                raise ValueError(f"{name} takes a severity and a threshold, as in {name}: {{severity: warn}}")
        return value

    @field_validator("rating_scale")
    @classmethod
    def _require_ordered_scale(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value and value[0] > value[1]:
            raise ValueError(f"expected [lowest, highest], got {list(value)}")
        return value
