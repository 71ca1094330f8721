"""Connects the searches of `recpipe.search` to cached steps, so that a winner is already fitted when it is selected."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from recpipe.base.progress import log_progress
from recpipe.base.settings import Task
from recpipe.config.settings import Settings
from recpipe.data.settings import GraphSettings
from recpipe.engine.context import RunContext
from recpipe.engine.memory import get_host_memory
from recpipe.engine.stage import run_subtask
from recpipe.models.auto.settings import AutoSettings
from recpipe.schemas.stage_results import ReleaseMetadata
from recpipe.search.model_search import ModelSearch, ValidationMetrics, describe_model
from recpipe.search.resource_limits import ResourceLimits
from recpipe.search.reuse import find_search_reason, get_search_settings
from recpipe.store import hashing
from recpipe.store.runs.records import list_run_ids, load_run
from recpipe.tasks.steps.search import evaluate_candidate, search_weighting
from recpipe.tasks.steps.trainer import Trainer
from recpipe.training.settings import ModelSettings

_UNWEIGHTED = {"weighting": "binary", "half_life_days": "none"}


@dataclass(frozen=True)
class CachedCandidateEvaluator:
    trainer: Trainer

    def __call__(self, model: ModelSettings, is_augmented: bool = False) -> ValidationMetrics:
        label = f"candidate: {describe_model(model, is_augmented)}"
        return run_subtask("candidate", label, partial(self._evaluate_model, model, is_augmented))

    def _evaluate_model(self, model: ModelSettings, is_augmented: bool) -> ValidationMetrics:
        trainer, context = self.trainer, self.trainer.context
        assert trainer.data.valid
        artifact = trainer.train_model(model).artifact
        if is_augmented:
            galore_settings = trainer.settings.augment.model_copy(update={"method": "galore"})
            artifact = trainer.fine_tune_galore(model, artifact, galore_settings)
        result = context.get_result(
            evaluate_candidate(context, trainer.graph, artifact, trainer.data.valid, trainer.exclude_seen)
        )
        hyperparameters = context.get_result(artifact).selected_hyperparameters
        return ValidationMetrics(
            result.metric, result.value, result.tail_recall, result.pair_count, hyperparameters, result.tail_share,
            result.coverage,
        )  # fmt: skip

    def select_hyperparameters(self, model: ModelSettings) -> dict[str, Any]:
        return self.trainer.context.get_result(self.trainer.train_model(model).artifact).selected_hyperparameters


def select_edge_weighting(trainer: Trainer) -> Trainer:
    """Resolve the `graph` settings that are `auto`, on validation. Also rejects a model that exceeds the limits."""
    context, valid, requested = trainer.context, trainer.data.valid, trainer.settings.graph.model_dump()
    assert valid
    if requested["weighting"] == "auto" and trainer.settings.input.event_weights:
        requested["weighting"] = "log"
    auto_keys = [key for key in _UNWEIGHTED if requested[key] == "auto"]
    unweighted = trainer.replace_sections({"graph": requested | {key: _UNWEIGHTED[key] for key in auto_keys}})
    if context.includes_stage("train"):
        _enforce_limits(unweighted)
    is_worth_trying = {
        "weighting": trainer.task == "ranking" and context.get_result(unweighted.graph).amounts_vary,
        # A random holdout is no newer than the train rows, so it cannot reward recency.
        "half_life_days": context.get_result(valid).method == "time",
    }
    requested |= {key: _UNWEIGHTED[key] for key in auto_keys if not is_worth_trying[key]}
    if any(is_worth_trying[key] for key in auto_keys):
        arguments = unweighted.graph, valid, GraphSettings(**requested), trainer.task, trainer.exclude_seen
        requested |= context.get_result(search_weighting(context, *arguments)).graph_settings
    return trainer.replace_sections({"graph": requested})


def _enforce_limits(trainer: Trainer) -> None:
    limits, model = get_resource_limits(trainer.context, trainer.settings), trainer.settings.model
    if isinstance(model, AutoSettings):
        cost = create_model_search(trainer).estimate_cost()
    else:
        limits.enforce_limits(model, trainer.size, trainer.task)
        cost = model.estimate_cost(trainer.size, trainer.task)
    log_progress(f"{model.name} should take about {limits.format_estimate(cost)}.")


def get_resource_limits(context: RunContext, settings: Settings) -> ResourceLimits:
    import torch

    limits, device = settings.limits, context.device
    memory_bytes = get_host_memory() if limits.memory_gb == "auto" else limits.memory_gb * 1e9
    if limits.memory_gb == "auto" and device.type == "cuda":
        memory_bytes = min(memory_bytes, torch.cuda.get_device_properties(device).total_memory)
    return ResourceLimits(memory_bytes, limits.hours * 3600, torch.get_num_threads() if device.type == "cpu" else None)


def create_model_search(trainer: Trainer) -> ModelSearch:
    model, limits = trainer.settings.model, get_resource_limits(trainer.context, trainer.settings)
    assert isinstance(model, AutoSettings) and trainer.data.valid
    is_chronological = trainer.context.get_result(trainer.data.valid).method != "random"
    return ModelSearch(model, trainer.task, trainer.size, CachedCandidateEvaluator(trainer), limits, is_chronological)


class ReuseDecision(NamedTuple):
    search: dict[str, Any] | None = None  # the current release's search, if this run may reuse its selection
    reason: str | None = None  # why a scheduled run may not


def find_reusable_search(context: RunContext, settings: Settings, task: Task) -> ReuseDecision:
    if not (context.scheduled and isinstance(settings.model, AutoSettings) and context.includes_stage("train")):
        return ReuseDecision()
    release = next(context.workspace.iter_published_releases(), None)
    last_search = release.get_result(ReleaseMetadata).search if release else {}
    settings_hash, interval = hash_search_settings(settings, task), settings.model.search_every
    reason = find_search_reason(last_search, settings_hash, interval, _has_last_run_failed_gate(context))
    return ReuseDecision(None if reason else last_search, reason)


def hash_search_settings(settings: Settings, task: Task) -> str:
    return hashing.hash_json(
        [hashing.hash_source(), hashing.get_library_versions(), get_search_settings(settings, task)]
    )


def _has_last_run_failed_gate(context: RunContext) -> bool:
    for run_id in reversed(list_run_ids(context.workspace)):
        record = load_run(context.workspace, run_id)
        if record and record.status in ("published", "held"):
            return any(result.stage == "export" and not result.passed for result in record.findings)
    return False
