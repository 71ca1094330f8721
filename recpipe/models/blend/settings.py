"""Settings, cost and search space of `recpipe.models.blend`."""

from typing import Annotated, ClassVar, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    SerializeAsAny,
    model_validator,
)

from recpipe.base.settings import Auto, Task
from recpipe.models.registry import parse_model_settings
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings

Member = Annotated[SerializeAsAny[ModelSettings], BeforeValidator(parse_model_settings)]
_DEFAULT_MEMBERS: dict[Task, tuple[str, ...]] = {
    "ranking": ("spectral", "lightgcn"),
    "rating": ("sage", "gin", "item-knn"),
}


class BlendSettings(ModelSettings):
    composite: ClassVar[bool] = True

    members: list[Member] = Field(
        [],
        max_length=12,
        description="Models to blend, each a name or a section of its settings. By default `spectral` and `lightgcn`, "
        "or for ratings `sage`, `gin` and `item-knn`.",
    )
    weights: list[NonNegativeFloat] | Auto = Field(
        "auto",
        description="One weight per member. `auto` fits them on validation, together with `popularity` and `trend`.",
    )
    popularity: float = Field(0.0, description="Ranking, with fixed `weights`: the weight of log popularity.")
    trend: float = Field(
        0.0, description="Ranking, with fixed `weights`: the weight of log(recent popularity / all-time popularity)."
    )

    @model_validator(mode="after")
    def _validate_members_and_weights(self) -> Self:
        if nested := [member.name for member in self.members if member.composite]:
            raise ValueError(f"{nested[0]} is a composite model, so it cannot be a member of a blend")
        if self.weights == "auto" and (self.popularity or self.trend):
            raise ValueError("popularity and trend are fitted along with the weights. Give weights too, or neither")
        if self.weights != "auto" and (len(self.weights) != len(self.members) or not any(self.weights)):
            raise ValueError("weights requires members, with one weight for each, not all 0")
        return self

    def get_dependencies(self, task: Task) -> tuple[ModelSettings, ...]:
        return tuple(self.members or map(parse_model_settings, _DEFAULT_MEMBERS[task]))

    def get_comparison_models(self, task: Task) -> tuple[ModelSettings, ...]:
        """Return no models: ranking all test users for each member would double the cost of the run."""
        return ()

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        return Cost.combine_sequential([member.estimate_cost(size, task) for member in self.get_dependencies(task)])
