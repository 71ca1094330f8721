"""`tune`: Optuna over a model's search space. The study's state is the list of finished trials, as JSON."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypedDict

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from recpipe.base.errors import TrainingError
from recpipe.base.progress import observe_validation_metrics
from recpipe.base.settings import Task
from recpipe.training.settings import Range, SearchSpace

_RANDOM_TRIALS, _UNPRUNED_TRIALS = 6, 4
_WARM_UP_PERCENT = 20  # percent of a trial's epochs before it may be pruned


class Trial(TypedDict):
    settings: dict[str, Any]
    state: Literal["complete", "pruned", "diverged", "too large"]
    validation: float | None
    checkpoints: list[tuple[int, float]]  # (percent of epochs completed, validation metric)


class _TrialPrunedError(Exception):
    """The trial's intermediate metric is worse than the median of earlier trials at the same step."""


class TrialTooLargeError(Exception):
    """The trial's cost estimate exceeds the resource limits."""


def run_remaining_trials(
    finished_trials: Sequence[Trial],
    trial_count: int,
    batch_size: int,
    run_batch: Callable[[range, list[Trial]], Iterable[Trial]],
) -> Iterator[Trial]:
    """Yield the trials after `finished_trials`, up to `trial_count`, in batches of `batch_size`.

    `run_batch` receives the trial numbers and all trials of earlier batches. A trial depends on nothing else, so the
    results are independent of interruptions and of completion order.
    """
    trials = list(finished_trials)
    while len(trials) < trial_count:
        start = len(trials) - len(trials) % batch_size
        for trial in run_batch(range(len(trials), min(start + batch_size, trial_count)), trials[:start]):
            trials.append(trial)
            yield trial


def run_trial(
    number: int,
    earlier_trials: Sequence[Trial],
    space: SearchSpace,
    evaluate_settings: Callable[[dict[str, Any]], float],
    task: Task,
    seed: int,
) -> Trial:
    """Sample and evaluate trial `number`. Trial 0 uses the unmodified settings."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {name: _build_distribution(values) for name, values in space.items()}
    study = optuna.create_study(
        direction="maximize" if task == "ranking" else "minimize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=(seed + number) % 2**32),
        pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _WARM_UP_PERCENT),
    )
    study.add_trials(_build_frozen_trial(trial, distributions) for trial in earlier_trials)
    return _evaluate_trial(study.ask(distributions if number else {}), evaluate_settings)


def find_best_trial(trials: Sequence[Trial], task: Task) -> Trial | None:
    """Return the best complete trial, or None. Ties go to the earliest."""
    sign = 1 if task == "ranking" else -1
    complete = [trial for trial in trials if trial["state"] == "complete"]
    return max(complete, key=lambda trial: sign * (trial["validation"] or 0.0), default=None)


def _evaluate_trial(optuna_trial: optuna.Trial, evaluate_settings: Callable[[dict[str, Any]], float]) -> Trial:
    settings = {
        name: float(f"{value:.3g}") if isinstance(value, float) else value
        for name, value in optuna_trial.params.items()
    }
    checkpoints: dict[int, float] = {}

    def record_intermediate_value(fraction_done: float, validation: float) -> None:
        if (percent := round(100 * fraction_done)) not in checkpoints and math.isfinite(validation):
            checkpoints[percent] = validation
            optuna_trial.report(validation, percent)
            if fraction_done < 1 and optuna_trial.should_prune():
                raise _TrialPrunedError

    trial = Trial(settings=settings, state="complete", validation=None, checkpoints=[])
    try:
        with observe_validation_metrics(record_intermediate_value):
            trial["validation"] = evaluate_settings(settings)
    except _TrialPrunedError:
        trial["state"] = "pruned"
    except TrainingError:
        trial["state"] = "diverged"
    except TrialTooLargeError:
        trial["state"] = "too large"
    trial["checkpoints"] = list(checkpoints.items())
    return trial


def _build_frozen_trial(trial: Trial, distributions: dict[str, BaseDistribution]) -> optuna.trial.FrozenTrial:
    """Convert `trial` for Optuna. Failures are marked as pruned: TPE ignores failed trials and would resample them."""
    return optuna.trial.create_trial(
        state=TrialState.COMPLETE if trial["state"] == "complete" else TrialState.PRUNED,
        value=trial["validation"],
        params=trial["settings"],
        distributions={name: distributions[name] for name in trial["settings"]},
        intermediate_values=dict(trial["checkpoints"]),
    )


def _build_distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    low, high = values
    use_log_scale = 0 < 5 * low <= high
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, use_log_scale)
    return FloatDistribution(low, high, use_log_scale)
