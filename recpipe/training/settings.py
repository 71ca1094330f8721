"""Base classes of the model settings."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from recpipe.base.settings import Auto, SettingsSection, Task
from recpipe.training import costs
from recpipe.training.costs import Cost, GraphSize, estimate_pairwise_epoch_work

Loss = Literal["softmax", "bpr", "adaptive"]
Layers = Annotated[int, Field(ge=0, le=12)]

_MIN_BATCH_SIZE, _MAX_STEPS_PER_EPOCH = 32768, 16


class SpectrumSpec(NamedTuple):
    rank: int
    damping: float


class Range(NamedTuple):
    """A search interval: of integers if both bounds are, and log-scaled if it spans a factor of five or more."""

    low: float
    high: float


SearchSpace = dict[str, Range | list[Any]]

# Spectral initialisation and clustering both request this spectrum, so it is computed once.
SHARED_SPECTRUM = SpectrumSpec(rank=64, damping=15.0)


@dataclass(frozen=True)
class Horizon:
    """What a model is asked to predict. Under a random split, neither field is set."""

    duration: int | None = None  # the events of this many microseconds after the history: validation's duration
    is_next_item: bool = False  # only the next target event, under leave-last-out


class ModelSettings(SettingsSection):
    name: str = Field(description="Which model to train; `recpipe models` lists them.")

    # Whether GALORE can fine-tune it. Its module then has `build_backbone(settings, dataset, context)`.
    augmentable: ClassVar[bool] = False
    # Whether it is made of other models, and so cannot be a part of one.
    composite: ClassVar[bool] = False
    # Whether it reads `Dataset.events` and `Query.events`. Only then are they loaded, and part of its cache key.
    uses_events: ClassVar[bool] = False
    # The same for `Dataset.item_features`. The dataset then also holds the catalogue's items without events.
    uses_item_features: ClassVar[bool] = False

    def requires_events(self, task: Task) -> bool:
        """Return whether its queries must hold events, for itself or for a dependency."""
        return self.uses_events or any(dependency.requires_events(task) for dependency in self.get_dependencies(task))

    def get_spectrum_spec(self, task: Task) -> SpectrumSpec | None:
        """Return the spectrum that the flow must compute before fitting this model."""
        return None

    def get_dependencies(self, task: Task) -> tuple["ModelSettings", ...]:
        """Return the models that the flow must fit first and pass as `FitContext.dependencies`."""
        return ()

    def get_comparison_models(self, task: Task) -> tuple["ModelSettings", ...]:
        """Return the dependencies that are evaluated for comparison with this model."""
        return self.get_dependencies(task)

    def get_search_space(self, task: Task) -> SearchSpace:
        """Return the settings that `recpipe tune` varies, with their ranges."""
        return {}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        """Return the estimated cost of a whole run. The default is that of a count-based model."""
        return Cost.from_components(size, 0.0, 0.0, 2e-6, 0.0)

    def find_limit_violation(self, size: GraphSize, task: Task) -> str | None:
        """Return a message that names the model-specific limit which `size` exceeds, or None."""
        return next(
            filter(None, (dependency.find_limit_violation(size, task) for dependency in self.get_dependencies(task))),
            None,
        )


class TrainingSettings(ModelSettings):
    """Settings of the models that use `train_network`."""

    augmentable: ClassVar[bool] = True

    dim: int = Field(64, ge=1, le=1024, description="Embedding width.")
    epochs: PositiveInt = Field(60, description="Maximum epochs; early stopping may end training sooner.")
    patience: PositiveInt = Field(3, description="Validation checks without a gain before training stops.")
    learning_rate: PositiveFloat = Field(0.015, description="Adam's initial learning rate, with cosine decay.")
    loss: Loss = Field(
        "softmax", description="Ranking loss: sampled softmax, BPR, or BPR that stresses hard negatives."
    )
    temperature: PositiveFloat | Auto = Field(
        "auto", description="Softmax temperature; `auto` selects it on validation."
    )
    negatives: PositiveInt | Auto = Field(
        "auto", description="Per user for the softmax (`auto`: 256), per positive for the other losses (`auto`: 1)."
    )
    batch_size: PositiveInt | Auto = Field(
        "auto",
        description="Triples per BPR step; `auto` is 32,768, or as many as make 16 steps an epoch. "
        "A softmax step covers every edge.",
    )
    regularisation: NonNegativeFloat = Field(1e-4, description="L2 penalty of the BPR losses.")
    user_balance: float = Field(
        0.5, ge=0, le=1, description="0 weights all edges equally in the loss; 1 weights all users equally."
    )
    popularity_power: float | Auto = Field(
        "auto", description="Scores are scaled by this power of item popularity; `auto` chooses on validation."
    )

    def get_batch_sizes(self, edges: int) -> tuple[int, int]:
        """Return the triples per BPR step and per epoch. Each step encodes the whole graph, so steps are capped."""
        total = edges * (1 if self.negatives == "auto" else self.negatives)
        return max(
            _MIN_BATCH_SIZE, -(-total // _MAX_STEPS_PER_EPOCH)
        ) if self.batch_size == "auto" else self.batch_size, total

    def estimate_epoch_cost(self, size: GraphSize, step: float, width: int) -> float:
        """Return the work of one epoch. `step` is the work of one full-graph step."""
        return (
            step
            if self.loss == "softmax"
            else estimate_pairwise_epoch_work(width, step, *self.get_batch_sizes(size.edges))
        )

    def get_search_space(self, task: Task) -> SearchSpace:
        shared_space: SearchSpace = {
            "dim": [32, 64, 128, 256],
            "learning_rate": Range(0.005, 0.06),
            "user_balance": Range(0.0, 1.0),
        }
        if self.loss in ("bpr", "adaptive"):
            return shared_space | {"regularisation": Range(1e-5, 0.1)}
        return shared_space | {"loss": ["softmax"], "temperature": Range(0.04, 0.4)}


SPECTRUM_RANKS = {"quick": SHARED_SPECTRUM.rank, "normal": 512, "thorough": 1024}
DAMPING_DESCRIPTION = (
    "Added to every degree before normalising, so that low-degree nodes do not dominate; the papers use 0."
)


class SearchSettings(ModelSettings):
    effort: Literal["quick", "normal", "thorough"] = Field(
        "normal", description="How many candidates are tried on validation."
    )


class PropagationSettings(TrainingSettings):
    layers: Layers = Field(3, description="Hops over the graph; 0 is plain matrix factorisation.")
    init: Literal["spectral", "random"] = Field(
        "spectral", description="Initialise the embeddings from the graph's low-frequency eigenvectors, or randomly."
    )

    def get_spectrum_spec(self, task: Task) -> SpectrumSpec | None:
        return SHARED_SPECTRUM._replace(rank=max(self.dim, SHARED_SPECTRUM.rank)) if self.init == "spectral" else None

    def get_search_space(self, task: Task) -> SearchSpace:
        return super().get_search_space(task) | {"layers": Range(1, 4)}

    def estimate_cost(self, size: GraphSize, task: Task) -> Cost:
        epoch = self.estimate_epoch_cost(
            size, costs.estimate_softmax_epoch_work(size, self.width, self.layers), self.width
        )
        return costs.estimate_training_cost(size, self.epochs, epoch, self.width, 56 * self.dim)

    @property
    def width(self) -> int:
        return self.dim
