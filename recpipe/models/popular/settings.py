"""Settings, cost and search space of `recpipe.models.popular`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pydantic import Field

from recpipe.training.settings import ModelSettings


class PopularSettings(ModelSettings):
    strongest: bool = Field(
        False, description="Serve the simple baseline that is best on validation, as the gate's comparison does."
    )


class BaselineVariant(NamedTuple):
    """The hyperparameters of `popular` with `strongest=True`. The defaults are all-time popularity."""

    popularity_half_life_days: float | None = None
    own_items_first: bool = False

    @classmethod
    def from_hyperparameters(cls, hyperparameters: Mapping[str, Any]) -> Self:
        return cls(*(hyperparameters[name] for name in cls._fields))

    @property
    def name(self) -> str:
        days = self.popularity_half_life_days
        return "own items, then " * self.own_items_first + "popular" + (f" ({days:g}-day half-life)" if days else "")
