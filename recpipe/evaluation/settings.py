from pydantic import Field, PositiveInt, field_validator

from recpipe.base.settings import SettingsSection
from recpipe.base.stages import MAX_LIST_LENGTH


class EvaluateSettings(SettingsSection):
    k: list[int] = Field([10, 20, 50], min_length=1, description="List lengths at which metrics are taken.")
    max_users: PositiveInt = Field(20_000, description="Past this many test users, a fixed sample is ranked.")
    sampled_negatives: int = Field(
        0,
        ge=0,
        le=1000,
        description="Also rank each test item among this many random ones (papers use 99); 0 does not.",
    )

    @field_validator("k", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("k")
    @classmethod
    def _in_range(cls, value: list[int]) -> list[int]:
        if not all(1 <= k <= MAX_LIST_LENGTH for k in value):
            raise ValueError(f"each length must be between 1 and {MAX_LIST_LENGTH}")
        return sorted(set(value))
