"""Settings, cost and search space of `recpipe.models.gnn`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from recpipe.base.settings import Auto, Task
from recpipe.training import costs
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import SHARED_SPECTRUM, Layers, Range, SearchSpace, SpectrumSpec, TrainingSettings

_TASK_DEFAULTS: dict[Task, dict[str, int]] = {"rating": {"dim": 32, "epochs": 30}, "ranking": {"dim": 64, "epochs": 60}}


class GNNSettings(TrainingSettings):
    dim: Annotated[int, Field(ge=1, le=1024)] | Auto = Field(  # type: ignore[assignment]
        "auto", description="Embedding width; `auto` is 32 for rating and 64 for ranking."
    )
    layers: Layers = Field(1, description="Rounds of message passing; 0 is plain matrix factorisation.")
    epochs: PositiveInt | Auto = Field(  # type: ignore[assignment]
        "auto", description="Maximum epochs; `auto` is 30 for rating and 60 for ranking."
    )
    learning_rate: PositiveFloat = Field(
        0.025, description="Adam's learning rate: with cosine decay for ranking, and constant for rating."
    )
    folds: int = Field(
        5, ge=2, le=100, description="Rating: steps per epoch. Each masks one fold of the edges and predicts it."
    )
    shrinkage: NonNegativeFloat = Field(
        35.0, description="Rating: L2 penalty on the weights, against the summed squared error of all ratings."
    )
    estimate_weight: float = Field(
        0.03, ge=0, le=1, description="Rating: loss weight of an imputed rating; an observed one has 1."
    )

    def resolve_auto_values(self, task: Task) -> TrainingSettings:
        """Return these settings with the defaults of `task` for an `auto` `dim` and `epochs`."""
        return self.model_copy(
            update={key: value for key, value in _TASK_DEFAULTS[task].items() if getattr(self, key) == "auto"}
        )

    def get_spectrum_spec(self, task: Task) -> SpectrumSpec | None:
        rank = max(self.resolve_auto_values(task).dim, SHARED_SPECTRUM.rank)
        return SHARED_SPECTRUM._replace(rank=rank) if task == "ranking" else None

    def get_search_space(self, task: Task) -> SearchSpace:
        if task == "ranking":
            return super().get_search_space(task) | {"layers": Range(1, 2)}
        return {
            "dim": [16, 32, 64, 128],
            "layers": Range(1, 2),
            "learning_rate": Range(0.01, 0.06),
            "shrinkage": Range(10.0, 120.0),
        }

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        training = self.resolve_auto_values(task)
        if task == "ranking":
            epoch = self.estimate_epoch_cost(
                size, 1.5 * costs.estimate_softmax_epoch_work(size, training.dim, 2 * self.layers), training.dim
            )
        else:
            epoch = training.dim * (2e-8 * size.edges + 1.5e-7 * size.nodes) * max(self.layers, 1)
        layers = 60 + 70 * self.layers
        snapshots = 8 * min(training.epochs, 10) if task == "rating" else 0
        return costs.estimate_training_cost(
            size, training.epochs, epoch, training.dim, (layers + snapshots) * training.dim
        )


class SAGESettings(GNNSettings):
    aggregation: Literal["sqrt", "mean"] = Field(
        "sqrt", description="Divide the sum of a node's messages by the root of their number, or by their number."
    )
    neighbours: PositiveInt | None = Field(
        None, description="Expected neighbours sampled per node in a training step; unset, all are used."
    )
