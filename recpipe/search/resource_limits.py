"""Check a model's cost estimate against the resource limits, and suggest models that are within them."""

import math
from dataclasses import dataclass

from recpipe.base.errors import UsageError
from recpipe.base.settings import Task
from recpipe.models.registry import FALLBACK_MODELS, MODELS, parse_model_settings
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings

_PARALLEL_FRACTION = 0.85  # Amdahl's parallel fraction
_BASE_MEMORY_BYTES = 1e9  # baseline memory of the libraries and the Prefect server


@dataclass(frozen=True)
class ResourceLimits:
    memory: float  # bytes
    seconds: float
    cores: int | None  # None on a GPU, for which there is no time estimate

    @property
    def work(self) -> float:
        """The maximum units of work within the time limit."""
        return self.seconds / self._seconds_per_work_unit if self.cores else math.inf

    def format_estimate(self, cost: Cost) -> str:
        memory = f"{estimate_total_memory(cost) / 1e9:,.1f} GB"
        return f"{_format_duration(cost.work * self._seconds_per_work_unit)} and {memory}" if self.cores else memory

    def find_limit_violation(self, model: ModelSettings, size: GraphSize, task: Task) -> str | None:
        """Return a description of the first limit that `model` exceeds, or None."""
        if reason := model.find_limit_violation(size, task):
            return reason
        cost = model.estimate_cost(size, task)
        if estimate_total_memory(cost) > self.memory:
            gigabytes = estimate_total_memory(cost) / 1e9
            return f"it needs about {gigabytes:,.2f} GB, and limits.memory_gb is {self.memory / 1e9:.4g}"
        if cost.work > self.work:
            duration = _format_duration(cost.work * self._seconds_per_work_unit)
            return f"it would take about {duration}, and limits.hours is {self.seconds / 3600:g}"
        return None

    def enforce_limits(self, model: ModelSettings, size: GraphSize, task: Task) -> None:
        if reason := self.find_limit_violation(model, size, task):
            raise self.build_limit_error(model.name, reason, size, task)

    def build_limit_error(self, name: str, reason: str, size: GraphSize, task: Task) -> UsageError:
        feasible_models = [
            model
            for model in map(parse_model_settings, FALLBACK_MODELS[task])
            if not self.find_limit_violation(model, size, task)
        ]
        suggestions = [
            f"{_format_model_flags(model, task)} (about {self.format_estimate(model.estimate_cost(size, task))})"
            for model in feasible_models[:2]
        ]
        remedy = "No model fits. Use a shorter log or a larger machine"
        if suggestions:
            remedy = f"Use {' or '.join(suggestions)}, with no other model settings"
        return UsageError(
            f"{name} cannot be fitted on {size.users:,} users, {size.items:,} items and {size.edges:,} edges: "
            f"{reason}. {remedy}; or raise that setting."
        )

    @property
    def _seconds_per_work_unit(self) -> float:
        """Seconds per unit of work."""
        return 1 - _PARALLEL_FRACTION + _PARALLEL_FRACTION / (self.cores or 1)


def estimate_total_memory(cost: Cost) -> float:
    """Return the estimated peak memory of the whole run, in bytes."""
    return _BASE_MEMORY_BYTES + cost.memory


def _format_model_flags(model: ModelSettings, task: Task) -> str:
    """Return the flags that select `model`, with `task` if that is not the model's default."""
    return f"--model {model.name}" + f" --set task={task}" * (MODELS[model.name].tasks[0] != task)


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86_400), ("hours", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
