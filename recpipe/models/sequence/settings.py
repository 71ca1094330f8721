"""Settings, costs and search spaces of `transitions`, `repeat` and `trending`."""

from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat

from recpipe.base.settings import Auto, Task
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings, Range, SearchSpace

HISTORY_BYTES_PER_EDGE = 200  # the events, and a `History` of them


class TrendingSettings(ModelSettings):
    uses_events: ClassVar[bool] = True

    half_life_days: PositiveFloat | Auto = Field(
        "auto", description="Age at which an event counts half; `auto` chooses on validation, down to minutes."
    )

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        fit = 3e-7 * size.edges
        return Cost.from_components(size, 2 * fit + 0.3, fit, 2e-6, HISTORY_BYTES_PER_EDGE * size.edges)


class RepeatSettings(TrendingSettings):
    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        fit, per_list = 3e-7 * size.edges, 5e-6 + 3e-7 * size.edges / size.users
        first_fit = 2 * fit + 16 * size.validation_user_count * per_list
        return Cost.from_components(size, first_fit, fit, per_list, HISTORY_BYTES_PER_EDGE * size.edges)


class TransitionsSettings(ModelSettings):
    uses_events: ClassVar[bool] = True

    max_distance: int = Field(20, ge=1, le=500, description="Most events between an item and one that follows it.")
    backward_weight: NonNegativeFloat | Auto = Field(
        "auto", description="Weight of an item that precedes, against one that follows; `auto` chooses on validation."
    )
    popularity_power: Annotated[float, Field(ge=-1, le=1)] | Auto = Field(
        "auto", description="Scores are scaled by this power of item popularity; `auto` chooses on validation."
    )

    def get_search_space(self, task: Task) -> SearchSpace:
        return {"max_distance": Range(2, 100), "backward_weight": Range(0.0, 1.0)}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        fit, per_list = size.edges * (4e-7 + 2e-8 * self.max_distance), 5e-5
        first_fit = 2 * fit + 8 * size.validation_user_count * per_list
        return Cost.from_components(size, first_fit, fit, per_list, HISTORY_BYTES_PER_EDGE * size.edges)
