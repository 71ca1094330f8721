"""The context and the result of a model's `fit_model`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from recpipe.base.settings import Task
from recpipe.core.graph import Ratings
from recpipe.core.scorer import Scorer
from recpipe.evaluation.validation import Validation
from recpipe.kernels.spectrum import Spectrum
from recpipe.training.settings import Horizon

Hyperparameters = dict[str, Any]  # JSON values


@dataclass(frozen=True)
class FitContext:
    """A first fit selects hyperparameters on `validation`. A refit has none, and gets `selected_hyperparameters`."""

    task: Task = "ranking"
    validation: Validation | None = None
    selected_hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    spectrum: Spectrum | None = None  # if the model's settings ask for one
    imputed_ratings: Ratings | None = None  # imputed ratings: extra targets, never edges
    dependencies: Sequence[Scorer] = ()  # of the settings' `get_dependencies`; each scores the dataset's items
    horizon: Horizon = field(default_factory=Horizon)  # set for a model that uses events, in the refit too
    exclude_seen: bool = True  # whether lists exclude the dataset's `seen_matrix`


class TrainingStep(NamedTuple):
    """One row of a model's history: an epoch, or a candidate of a closed-form model."""

    trial: str
    epoch: int
    loss: float | None
    validation: float | None  # NDCG when ranking, RMSE when rating


class CurvePoint(NamedTuple):
    """One point of a model-specific chart in the report."""

    chart: str
    x_label: str
    y_label: str
    series: str
    x: float
    y: float


@dataclass(frozen=True)
class FitResult:
    scorer: Scorer
    selected_hyperparameters: Hyperparameters = field(default_factory=dict)
    history: Sequence[TrainingStep] = ()
    layers: Sequence[Tensor] = ()  # (U + I, D) after each hop, for the over-smoothing diagnostic
    curves: Sequence[CurvePoint] = ()
    parameters: Mapping[str, Tensor] = field(default_factory=dict)  # the encoder's state, which GALORE fine-tunes


def hill_climb(grid: Sequence[float], start: float, compute_metric: Callable[[float], float]) -> float:
    """Return a local maximum of `compute_metric` on `grid`, from the value nearest `start`. No value repeats."""
    best_index = min(range(len(grid)), key=lambda grid_index: abs(grid[grid_index] - start))
    start_index, best_metric = best_index, compute_metric(grid[best_index])
    for direction in (1, -1):
        while (
            0 <= best_index + direction < len(grid)
            and (metric := compute_metric(grid[best_index + direction])) > best_metric
        ):
            best_index, best_metric = best_index + direction, metric
        if best_index != start_index:
            break
    return grid[best_index]
