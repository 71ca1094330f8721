"""Settings of the release gate."""

from pydantic import Field

from recpipe.base.settings import SettingsSection

GATE_CHECKS = ("baseline", "lift", "live", "collapse", "refit", "lost_users", "churn")


class GateSettings(SettingsSection):
    enabled: bool = Field(True, description="Hold a release that fails a gate check, instead of publishing it.")
    min_lift: float = Field(
        0.5, ge=0, le=1, description="Minimum gain over the baseline, as a fraction of recent releases' gain."
    )
    min_live: float = Field(
        0.25,
        ge=0,
        le=1,
        description="Minimum accuracy of the current release on new events, as a fraction of its usual accuracy.",
    )
    max_alike: float = Field(0.9, ge=0, le=1, description="Maximum fraction of a list that is independent of the user.")
    min_refit_overlap: float = Field(
        0.05, ge=0, le=1, description="Minimum fraction of the evaluated top-10 entries that are in the refit's top 10."
    )
    max_lost_users: float = Field(
        0.2, ge=0, le=1, description="Maximum fraction of users who lose their personalised list."
    )
    max_churn: float = Field(
        0.9, ge=0, le=1, description="Maximum fraction of list entries that change in one release."
    )
