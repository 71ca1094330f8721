"""Settings of the split and graph stages."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recpipe.base.settings import Auto, SettingsSection


class SplitSettings(SettingsSection):
    method: Literal["auto", "time", "random", "leave-last-out"] = Field(
        "auto",
        description="time cuts at two dates; random holds out pairs per user; auto prefers time. "
        "leave-last-out holds out each user's last two events, as papers on sequential models do.",
    )
    valid: float = Field(0.1, gt=0, lt=1, description="Share held out for validation; by time, the most it may be.")
    test: float = Field(0.1, gt=0, lt=1, description="Share held out for testing; by time, the most it may be.")

    @model_validator(mode="after")
    def _require_training_share(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("valid and test must add up to less than 1, to leave rows to train on")
        return self


class GraphSettings(SettingsSection):
    like_threshold: float | Auto = Field(
        "auto", description="Lowest rating that counts as liked; `auto` is 5/8 of the way up the scale (3.5 of 1–5)."
    )
    weighting: Literal["auto", "binary", "log"] = Field(
        "auto",
        description="Whether all edges are equal, or repeats and amounts strengthen one on a log scale. "
        "`auto` is `log` if `input.event_weights` is set, or if that is clearly better on validation.",
    )
    half_life_days: Annotated[float, Field(gt=0)] | Literal["auto", "none"] = Field(
        "auto",
        description="An edge's weight halves with each such span since its last event, down to 3% of a new one's. "
        "`auto` chooses on validation, when the log is split by time.",
    )
