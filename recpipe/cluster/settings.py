"""Settings of the cluster stage."""

from typing import Literal

from pydantic import Field, PositiveInt

from recpipe.base.settings import SettingsSection


class ClusterSettings(SettingsSection):
    method: Literal["genetic", "kmeans", "none"] = Field("genetic", description="Clustering algorithm.")
    clusters: int = Field(16, ge=1, le=256, description="Maximum number of user segments, and of item segments.")
    population: int = Field(20, ge=2, le=200, description="Sets of centres in the genetic population.")
    generations: PositiveInt = Field(30, description="Generations of selection, crossover, mutation and k-means.")
    sample: int = Field(
        4000, ge=256, description="Maximum rows in the genetic search; all rows are assigned afterwards."
    )
