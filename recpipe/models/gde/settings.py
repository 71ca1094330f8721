"""Settings, cost and search space of `recpipe.models.gde`."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from recpipe.base.settings import Auto, Task
from recpipe.training import costs
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import (
    DAMPING_DESCRIPTION,
    SHARED_SPECTRUM,
    SPECTRUM_RANKS,
    Loss,
    Range,
    SearchSpace,
    SpectrumSpec,
    TrainingSettings,
)


class GDESettings(TrainingSettings):
    dim: int = Field(128, ge=1, le=1024, description="Embedding width.")
    rank: PositiveInt = Field(
        SPECTRUM_RANKS["normal"],
        description="Number of low-frequency eigenvectors; capped by the graph size and by memory.",
    )
    features: Literal["smooth", "rough", "both", "middle"] = Field(
        "smooth", description="Which end of the spectrum to keep; `middle` is what GDE discards."
    )
    rough_rank: PositiveInt = Field(
        16, description="Number of high-frequency eigenvectors, if `features` is `rough` or `both`."
    )
    beta: NonNegativeFloat = Field(4.0, description="A vector of eigenvalue λ is weighted by exp(beta × λ).")
    weighting: Literal["static", "attention"] = Field("static", description="Whether each node learns its own weights.")
    shrinkage: NonNegativeFloat = Field(1.0, description="Multiplies the L2 penalty on the spectral weights.")
    regularisation: NonNegativeFloat = Field(0.01, description="L2 penalty of the BPR losses.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Share of the filter's entries dropped in training.")
    loss: Loss | Auto = Field(  # type: ignore[assignment]
        "auto", description="`auto` is the softmax or, on a small log, BPR unless that does worse on validation."
    )
    damping: NonNegativeFloat = Field(SHARED_SPECTRUM.damping, description=DAMPING_DESCRIPTION)

    def get_spectrum_spec(self, task: Task) -> SpectrumSpec | None:
        # At least the rank of `spectral`, so that both models share one artifact.
        return SpectrumSpec(
            max(self.rank * (4 if self.features == "middle" else 1), SPECTRUM_RANKS["normal"]), self.damping
        )

    def get_search_space(self, task: Task) -> SearchSpace:
        return super().get_search_space(task) | {
            "rank": [64, 128, 256, 512],
            "beta": Range(0.0, 8.0),
            "shrinkage": Range(0.2, 5.0),
        }

    def list_losses(self, size: GraphSize) -> tuple[Loss, ...]:
        """Return the losses to evaluate. BPR is better on small, dense logs; on others it is slower and worse."""
        if self.loss != "auto":
            return (self.loss,)
        return ("bpr", "softmax") if size.edges <= 250_000 and size.nodes <= 20_000 else ("softmax",)

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        encoding = 5e-11 * size.nodes * self.rank * self.dim
        epochs = [
            encoding + costs.estimate_softmax_epoch_work(size, self.dim, 0)
            if loss == "softmax"
            else costs.estimate_pairwise_epoch_work(self.dim, encoding, *self.get_batch_sizes(size.edges))
            for loss in self.list_losses(size)
        ]
        return costs.estimate_training_cost(size, self.epochs, max(epochs), self.dim, 56 * self.dim + 8 * self.rank)
