"""Settings, cost and search space of `recpipe.models.lgcf`."""

from typing import Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from recpipe.base.settings import Auto, Task
from recpipe.models.registry import MODELS, parse_model_settings
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings, Range, SearchSpace

_DEFAULT_BACKBONE = "lightgcn"


class LGCFSettings(ModelSettings):
    composite: ClassVar[bool] = True

    variant: Literal["plain", "emb", "ens"] = Field(
        "ens", description="Score by the subgraph alone, with the backbone's embeddings, or with the backbone's score."
    )
    backbone: SerializeAsAny[ModelSettings] = Field(
        _DEFAULT_BACKBONE,
        validate_default=True,
        description="The model that proposes candidates: a name, or a section of its settings.",
    )
    candidates: int = Field(
        100, ge=1, le=1000, description="Items reranked per user; later entries keep the backbone's order."
    )
    alpha: NonNegativeFloat | Auto = Field(
        "auto", description="Weight of the backbone's score in `ens`; `auto` fits it, with the readout, on validation."
    )
    steps: int = Field(20, ge=1, le=500, description="Steps in each of a pair's two random walks.")
    restart: float = Field(0.4, ge=0, lt=1, description="Probability that a step returns to the walk's start node.")
    degrees: bool = Field(True, description="Use each node's side and degree as inputs; the paper uses labels only.")
    dim: int = Field(16, ge=1, le=256, description="Width of the network.")
    layers: int = Field(3, ge=1, le=12, description="Graph convolutions.")
    epochs: PositiveInt = Field(10, description="Training epochs; each samples new pairs.")
    pairs: PositiveInt = Field(8192, description="Maximum positive pairs per epoch, each with one negative.")
    batch_size: int = Field(256, ge=1, le=8192, description="Positive pairs per step.")
    learning_rate: PositiveFloat = Field(0.01, description="Adam's initial learning rate, with cosine decay.")

    @field_validator("backbone", mode="before")
    @classmethod
    def _parse_backbone(cls, value: Any) -> Any:
        return parse_model_settings({"name": _DEFAULT_BACKBONE, **value} if isinstance(value, dict) else value)

    @model_validator(mode="after")
    def _validate_backbone_and_alpha(self) -> Self:
        if self.backbone.composite or "ranking" not in MODELS[self.backbone.name].tasks:
            raise ValueError(f"{self.backbone.name} cannot be the backbone. Choose a single model that ranks")
        if self.alpha != "auto" and self.variant != "ens":
            raise ValueError(f"alpha belongs to the ens variant, not to {self.variant}")
        return self

    def get_dependencies(self, task: Task) -> tuple[ModelSettings, ...]:
        return (self.backbone,)

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        pair_work = 5e-7 * self.steps
        training_work = 6 * pair_work * self.epochs * min(self.pairs, size.edges)
        return Cost.combine_sequential(
            [
                self.backbone.estimate_cost(size, task),
                Cost.from_components(size, training_work, 0.0, pair_work * self.candidates, 0.0),
            ]
        )

    def get_search_space(self, task: Task) -> SearchSpace:
        return {"steps": Range(10, 60), "restart": Range(0.2, 0.6), "dim": [8, 16, 32], "layers": [2, 3]}
