"""The `retention` settings."""

from pydantic import Field, PositiveInt

from recpipe.base.settings import SettingsSection


class RetentionSettings(SettingsSection):
    releases: PositiveInt = Field(7, description="Releases that pruning keeps, and runs whose artifacts it keeps.")
    runs: PositiveInt = Field(365, description="Run records and reports that pruning keeps.")
