"""Settings, cost and search space of `recpipe.models.als`."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from recpipe.base.settings import Task
from recpipe.training import costs
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings, Range, SearchSpace


class ALSSettings(ModelSettings):
    factors: int = Field(256, ge=1, le=4096, description="Embedding width.")
    regularisation: NonNegativeFloat = Field(60.0, description="L2 penalty.")
    alpha: PositiveFloat = Field(30.0, description="Confidence of a positive pair; an unobserved pair has 1.")
    iterations: PositiveInt = Field(10, description="Iterations of alternating least squares.")

    def get_search_space(self, task: Task) -> SearchSpace:
        return {"factors": [32, 64, 128, 256, 512], "regularisation": Range(1.0, 500.0), "alpha": Range(1.0, 100.0)}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        fit = self.iterations * self.factors * (7e-9 * size.edges + 2.5e-10 * size.nodes * self.factors)
        return Cost.from_components(
            size, fit, fit, costs.estimate_dense_list_work(size, self.factors), 8 * size.nodes * self.factors
        )
