"""Settings, cost and search space of `recpipe.models.spectral`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from recpipe.base.settings import Auto, Task
from recpipe.training import costs
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import (
    DAMPING_DESCRIPTION,
    SHARED_SPECTRUM,
    SPECTRUM_RANKS,
    Range,
    SearchSettings,
    SearchSpace,
    SpectrumSpec,
)


class SpectralSettings(SearchSettings):
    variant: Literal["chebycf", "gf-cf"] = Field(
        "chebycf", description="`gf-cf` fixes the order at 1 and the degree powers at GF-CF's."
    )
    order: Annotated[int, Field(ge=1, le=32)] | Auto = Field(
        "auto", description="Order of the Chebyshev polynomial; `auto` tries up to 1, 8 or 16, by `effort`."
    )
    flatness: PositiveFloat | Auto = Field("auto", description="φ: how flat the filter is in the middle frequencies.")
    degree_power: Annotated[float, Field(ge=-1, le=1)] | Auto = Field(
        "auto", description="b: the power of item degree that divides a history's entries and multiplies the scores."
    )
    rank: NonNegativeInt | Auto = Field("auto", description="η: singular vectors in the ideal low-pass term.")
    ideal_weight: NonNegativeFloat | Auto = Field("auto", description="α: weight of the ideal low-pass term.")
    damping: NonNegativeFloat = Field(SHARED_SPECTRUM.damping, description=DAMPING_DESCRIPTION)
    item_damping: NonNegativeFloat = Field(
        4.0, description="Replaces `damping` for items in the polynomial; lower values favour tail items."
    )

    def get_spectrum_spec(self, task: Task) -> SpectrumSpec | None:
        rank = SPECTRUM_RANKS[self.effort] if self.rank == "auto" else self.rank
        return SpectrumSpec(rank, self.damping) if rank else None

    def get_search_space(self, task: Task) -> SearchSpace:
        return {
            "order": [4, 8, 16],
            "flatness": Range(1.0, 24.0),
            "degree_power": Range(-0.1, 0.6),
            "rank": [0, 128, 512],
            "ideal_weight": Range(0.03, 3.0),
            "item_damping": Range(0.5, 30.0),
        }

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        order = {"quick": 1, "normal": 8, "thorough": 16}[self.effort] if self.order == "auto" else self.order
        rank = spec.rank if (spec := self.get_spectrum_spec(task)) else 0
        per_list = max(order - 1, 1) * (2e-10 * size.edges + 1.5e-9 * size.items) + costs.estimate_dense_list_work(
            size, rank
        )
        search_work = {"quick": 1, "normal": 4, "thorough": 12}[self.effort] * size.validation_user_count * per_list
        spectrum_work = costs.estimate_spectrum_work(size, rank)
        return Cost.from_components(size, spectrum_work + search_work, spectrum_work, per_list, 24 * size.nodes * rank)
