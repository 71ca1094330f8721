"""Default severities and thresholds of the drift checks."""

from typing import Literal

from pydantic import Field, field_validator

from recpipe.base.settings import SettingsSection

Severity = Literal["fail", "warn", "off"]

# Failures are reported in this order, so that a root cause precedes the checks that it also fails.
CHECKS: dict[str, tuple[Severity, float]] = {
    "swapped_ids": ("fail", 0.5),
    "id_overlap": ("fail", 0.5),
    "new_ids": ("fail", 0.1),
    "columns": ("fail", 0),
    "other_columns": ("warn", 0),
    "null_rates": ("fail", 0.2),
    "user_flood": ("fail", 0.1),
    "item_flood": ("fail", 0.1),
    "volume": ("fail", 0.7),
    "growth": ("warn", 1.8),
    "lost_days": ("fail", 0),
    "freshness": ("fail", 1),
    "missing_days": ("warn", 0),
    "partial_day": ("warn", 0.6),
    "rating_drift": ("fail", 0.25),
    "popularity_drift": ("warn", 0.5),
    "catalogue_coverage": ("fail", 0.5),  # needs no earlier release
}


class Check(SettingsSection):
    """Overrides for one check. An unset field keeps the check's default."""

    severity: Severity | None = None
    threshold: float | None = Field(None, ge=0)

    @field_validator("severity", mode="before")
    @classmethod
    def _parse_yaml_off(cls, value: object) -> object:
        return "off" if value is False else value
