"""Settings, cost and search space of `recpipe.models.knn`."""

from pydantic import Field, PositiveInt

from recpipe.base.settings import Task
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings, Range, SearchSpace

MAX_SIMILARITY_COUNT = 2**24  # stored for the rating task: about 200 MB


class KNNSettings(ModelSettings):
    neighbours: PositiveInt = Field(40, description="Number of nearest users, or items, per score.")
    candidates: PositiveInt = Field(
        500,
        description="Rating: number of similar users, or items, stored for each; a rating's neighbours are selected"
        " from them.",
    )

    def get_search_space(self, task: Task) -> SearchSpace:
        return {"neighbours": Range(10, 300)}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        stored_count = self.candidates if task == "rating" else self.neighbours
        rows, pairs = (size.users, size.user_pairs) if self.name == "user-knn" else (size.items, size.item_pairs)
        stored_count = min(stored_count, max(self.neighbours, MAX_SIMILARITY_COUNT // rows))
        fit_work = 1 + 8e-9 * pairs + 2e-7 * rows * stored_count
        per_list = 3e-8 * stored_count * size.edges / size.users
        if task == "rating":  # every item is scored, and `item-knn` reads all neighbour lists once per 64 users
            per_list = per_list / 3 + size.items * (5e-9 + (5e-11 * stored_count if self.name == "item-knn" else 0))
        return Cost.from_components(size, fit_work, fit_work, per_list, 40 * rows * stored_count)
