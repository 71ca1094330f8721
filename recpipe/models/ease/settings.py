"""Settings, cost and search space of `recpipe.models.ease`."""

from pydantic import Field, PositiveFloat, PositiveInt

from recpipe.base.settings import Auto, Task
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import Range, SearchSettings, SearchSpace


class EASESettings(SearchSettings):
    regularisation: PositiveFloat | Auto = Field("auto", description="L2 penalty λ; `auto` selects it on validation.")
    max_items: PositiveInt = Field(
        25_000, description="Maximum item count. The model is an items × items matrix: 2.5 GB at the default."
    )

    def get_search_space(self, task: Task) -> SearchSpace:
        return {"regularisation": Range(10.0, 20_000.0)}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        solve_work, per_list = 2.6e-11 * size.items**3, size.items * (2e-10 * size.edges / size.users + 2e-9)
        trials = {"quick": 4, "normal": 6, "thorough": 8}[self.effort] if self.regularisation == "auto" else 1
        return Cost.from_components(
            size,
            trials * (solve_work + size.validation_user_count * per_list),
            solve_work,
            per_list,
            12 * size.items**2,
        )

    def find_limit_violation(self, size: GraphSize, task: Task) -> str | None:
        exceeds_limit = size.items > self.max_items
        return (
            f"ease keeps a weight for each pair of items, and model.max_items is {self.max_items:,}"
            if exceeds_limit
            else None
        )
