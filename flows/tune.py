"""Tunes one model's settings on the validation rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from recpipe.base.errors import TrainingError, UsageError
from recpipe.base.progress import log_progress, observe_validation_metrics
from recpipe.config.settings import Settings
from recpipe.engine.context import RunContext
from recpipe.engine.dask_cluster import check_cluster, map_on_cluster
from recpipe.engine.flow import define_flow
from recpipe.engine.stage import TaskOutcome, define_stage
from recpipe.flows.lifecycle import start_run
from recpipe.models.auto.settings import AutoSettings
from recpipe.models.registry import parse_model_settings
from recpipe.search.resource_limits import ResourceLimits
from recpipe.search.tuning import Trial, TrialTooLargeError, find_best_trial, run_remaining_trials, run_trial
from recpipe.store import hashing
from recpipe.store.runs.results import ModelSelection
from recpipe.store.studies import load_trials, save_trials
from recpipe.tasks.graph import graph
from recpipe.tasks.impute import impute
from recpipe.tasks.ingest import ingest
from recpipe.tasks.split import split
from recpipe.tasks.steps.candidates import CachedCandidateEvaluator, create_model_search, get_resource_limits
from recpipe.tasks.steps.trainer import Trainer
from recpipe.tasks.validate import validate
from recpipe.training.settings import ModelSettings, SearchSpace

_CLUSTER_BATCH_SIZE = 4  # trials proposed at a time. Not the number of workers, which would then change the result


@dataclass(frozen=True)
class Study:
    settings: Settings  # with the best trial's model
    metric: str
    trials: list[Trial]
    best: Trial
    resumed_count: int  # trials that an earlier call had finished

    @property
    def task_outcome(self) -> TaskOutcome:
        state_name = "Cached" if self.resumed_count == len(self.trials) else "Completed"
        return TaskOutcome(state_name, f"Best of {len(self.trials)} trials: {self.metric} {_describe_trial(self.best)}")


@dataclass(frozen=True)
class _TrialResult:
    trial: Trial

    @property
    def task_outcome(self) -> TaskOutcome:
        return TaskOutcome(
            "Completed", f"{_describe_trial(self.trial)}, with {self.trial['settings'] or 'the defaults'}"
        )


def _describe_trial(trial: Trial) -> str:
    return trial["state"] if trial["validation"] is None else f"{trial['validation']:.4f}"


@define_flow("recpipe-tune")
def tune_model(context: RunContext, settings: Settings, trial_count: int, fixed_names: list[str]) -> Study:
    """Search one model's settings on the validation rows, except `fixed_names`, which the user has set."""
    with start_run(context, settings) as context:
        check_cluster(context)
        data = split(context, settings, validate(context, settings, ingest(context, settings))).get_fit_data()
        study = tune(context, graph(context, settings, data, impute(context, settings, data)), trial_count, fixed_names)
        context.record_result(ModelSelection(study.settings.model.name, data.task))
    return study


@define_stage("train")
def tune(context: RunContext, trainer: Trainer, trial_count: int, fixed_names: list[str]) -> Study:
    settings, task = trainer.settings, trainer.task
    if isinstance(settings.model, AutoSettings):
        settings = settings.model_copy(update={"model": create_model_search(trainer).select_single_model().model})
        log_progress(f"Tuning {settings.model.name}, the best single model on validation.")
    base_model = settings.model.model_dump(mode="json")
    space = {name: values for name, values in settings.model.get_search_space(task).items() if name not in fixed_names}
    if not space:
        raise UsageError(f"{settings.model.name} has no settings left to tune. Choose another model, or fix fewer.")
    batch_size = settings.worker.trials or (_CLUSTER_BATCH_SIZE if context.cluster else 1)
    limits = get_resource_limits(context, settings)

    def run_batch(numbers: range, earlier_trials: list[Trial]) -> Iterator[Trial]:
        calls = [(trainer, limits, base_model, space, number, earlier_trials) for number in numbers]
        labels = [f"trial {number + 1}: {settings.model.name}" for number in numbers]
        return (result.trial for result in map_on_cluster(context, _run_trial, calls, labels))

    inputs = (trainer.graph, trainer.data.valid, trainer.imputed)
    input_hashes = [context.open_artifact(ref).get_content_hash(ref.table) for ref in inputs if ref]
    options = [base_model, space, task, settings.export.exclude_seen, context.seed, batch_size]
    key = hashing.hash_json([input_hashes, *options, hashing.hash_source(), hashing.get_library_versions()])[:20]
    trials: list[Trial] = load_trials(context.workspace, key)
    resumed_count = len(trials)
    for trial in run_remaining_trials(trials, trial_count, batch_size, run_batch):
        trials.append(trial)
        save_trials(context.workspace, key, trials)
        log_progress(f"Trial {len(trials)} of {trial_count}: {_describe_trial(trial)}")
    if (best := find_best_trial(trials, task)) is None:
        raise TrainingError(f"Every trial of {settings.model.name} diverged. Lower model.learning_rate and tune again.")
    model = parse_model_settings(base_model | best["settings"])
    metric = CachedCandidateEvaluator(trainer)(model).metric
    return Study(settings.model_copy(update={"model": model}), metric, trials, best, resumed_count)


def _run_trial(
    context: RunContext,
    trainer: Trainer,
    limits: ResourceLimits,
    base_model: dict[str, Any],
    space: SearchSpace,
    number: int,
    earlier_trials: list[Trial],
) -> _TrialResult:
    trainer = replace(trainer, context=context)

    def evaluate_settings(changes: dict[str, Any]) -> float:
        model: ModelSettings = parse_model_settings(base_model | changes)
        if limits.find_limit_violation(model, trainer.size, trainer.task):
            raise TrialTooLargeError
        with observe_validation_metrics(lambda *_: None):  # its dependencies' metrics must not prune the trial
            for dependency in model.get_dependencies(trainer.task):
                trainer.train_model(dependency)
        # With a copy of the memo, so that a repeat of an earlier trial replays its validation curve.
        return CachedCandidateEvaluator(replace(trainer, memo=dict(trainer.memo)))(model).value

    return _TrialResult(run_trial(number, earlier_trials, space, evaluate_settings, trainer.task, context.seed))
