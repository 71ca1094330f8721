"""Settings, cost and search space of `recpipe.models.bias`."""

from pydantic import Field, PositiveFloat

from recpipe.base.settings import Task
from recpipe.training import costs
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings, Range, SearchSpace


class BiasSettings(ModelSettings):
    damping: PositiveFloat = Field(
        3.0, description="Ridge penalty on each bias, equivalent to this many extra ratings at the global mean."
    )

    def get_search_space(self, task: Task) -> SearchSpace:
        return {"damping": Range(0.5, 50.0)}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        return Cost.from_components(
            size, 2e-7 * size.edges, 2e-7 * size.edges, costs.estimate_dense_list_work(size, 3), 0.0
        )
