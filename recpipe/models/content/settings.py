"""Settings, cost and search space of `recpipe.models.content`."""

from typing import ClassVar

from pydantic import Field

from recpipe.base.settings import Task
from recpipe.models.sequence.settings import HISTORY_BYTES_PER_EDGE
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings, Range, SearchSpace


class ContentSettings(ModelSettings):
    uses_events: ClassVar[bool] = True
    uses_item_features: ClassVar[bool] = True

    neighbours: int = Field(
        50, ge=1, le=1000, description="Similar items kept per item: this many with events, and this many without."
    )

    def get_search_space(self, task: Task) -> SearchSpace:
        return {"neighbours": Range(10, 300)}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        fit, per_list = 3e-7 * size.edges + 3e-5 * size.items, 6e-7 * self.neighbours
        memory = HISTORY_BYTES_PER_EDGE * size.edges + 80 * self.neighbours * size.items
        return Cost.from_components(size, fit + 6 * size.validation_user_count * per_list, fit, per_list, memory)
