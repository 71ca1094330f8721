"""Resource limits of a run. A model whose estimate exceeds one is rejected before it is fitted."""

from pydantic import Field, PositiveFloat

from recpipe.base.settings import Auto, SettingsSection


class LimitSettings(SettingsSection):
    memory_gb: PositiveFloat | Auto = Field(
        "auto", description="Maximum estimated memory of a model; `auto` is the total of the machine or container."
    )
    hours: PositiveFloat = Field(24.0, description="Maximum estimated run time of a model on this machine's cores.")
