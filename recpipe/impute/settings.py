"""Settings of the impute stage."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from recpipe.base.settings import SettingsSection


class ImputeSettings(SettingsSection):
    method: Literal["auto", "knn", "none"] = Field(
        "auto",
        description="`knn` fills blank ratings and adds cells for users and items with few ratings; `auto` is `knn`.",
    )
    neighbours: int = Field(10, ge=1, le=1000, description="Nearest users whose ratings are averaged for a cell.")
    min_ratings: NonNegativeInt = Field(
        5, description="Users and items with fewer ratings get added cells, up to this count."
    )
    max_added_share: float = Field(
        0.25, ge=0, le=10, description="Maximum added cells, as a share of the observed ratings."
    )
