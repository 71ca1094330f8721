"""Settings, cost and search space of `recpipe.models.rerank`."""

from typing import ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from recpipe.base.settings import Auto, Task
from recpipe.models.sequence.settings import HISTORY_BYTES_PER_EDGE
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings, Range, SearchSpace

_WINDOW_EVENT_BUDGET, _MIN_WINDOWS = 20_000_000, 2


class RerankSettings(ModelSettings):
    uses_events: ClassVar[bool] = True
    uses_item_features: ClassVar[bool] = True

    candidates: int = Field(
        50, ge=1, le=1000, description="Items that a main generator proposes; a user gets about four times as many."
    )
    window_days: PositiveFloat | Auto = Field(
        "auto", description="How far ahead the lists predict; `auto` is the length of the validation window."
    )
    windows: int = Field(
        5, ge=1, le=20, description="Most earlier windows that the network is trained on; a large log gets fewer."
    )
    training_lists: PositiveInt = Field(30_000, description="Most (user, window) examples that are sampled.")
    epochs: PositiveInt = Field(4, description="Passes over the examples.")
    ridge_items: int = Field(
        2048, ge=0, le=20_000, description="Most popular items that the ridge regression covers; its cost is cubic."
    )

    def get_window_count(self, event_count: int) -> int:
        """Each window needs a fit of the generators, whose cost grows with `event_count`."""
        return min(self.windows, max(_WINDOW_EVENT_BUDGET // max(event_count, 1), _MIN_WINDOWS))

    def get_search_space(self, task: Task) -> SearchSpace:
        return {"candidates": Range(30, 150), "windows": Range(2, 10), "epochs": Range(2, 10)}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        window_count = self.get_window_count(size.edges)
        ridge_items, list_count = min(self.ridge_items, size.items), min(self.training_lists, window_count * size.users)
        generators = 2e-6 * size.edges + 3e-5 * size.items + 8e-11 * ridge_items**3
        per_list = 1e-4 + 5e-6 * self.candidates
        fit = (window_count + 1) * generators + list_count * (0.6 * per_list + 2.5e-5 * self.epochs)
        memory = 2 * HISTORY_BYTES_PER_EDGE * size.edges + 6000 * size.items + 12 * ridge_items**2 + 2e4 * list_count
        return Cost.from_components(size, fit, fit, per_list, memory)
