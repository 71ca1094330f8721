"""The search of the model `auto`, which leaves the later stages with concrete settings."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recpipe.base.progress import log_progress
from recpipe.config.settings import Settings
from recpipe.engine.context import RunContext
from recpipe.engine.log_routing import log_to_prefect
from recpipe.engine.stage import define_stage
from recpipe.models.auto.settings import AutoSettings
from recpipe.models.registry import BASELINE_WEIGHTING, BASELINES, STRONGEST_BASELINES
from recpipe.search.model_search import MIN_VALIDATION_PAIRS, describe_model, loses_to_baseline
from recpipe.search.reuse import has_dropped
from recpipe.store.runs.results import SearchReport
from recpipe.tasks.references import SELECTED_SECTIONS
from recpipe.tasks.steps.candidates import (
    CachedCandidateEvaluator,
    create_model_search,
    find_reusable_search,
    hash_search_settings,
    select_edge_weighting,
)
from recpipe.tasks.steps.trainer import Trainer


def resolve_auto_model(context: RunContext, settings: Settings, trainer: Trainer) -> Trainer:
    """Return `trainer` with the model that `auto` selects. A named model needs no search."""
    needs_search = isinstance(trainer.settings.model, AutoSettings) and context.includes_stage("train")
    return search(context, settings, trainer) if needs_search else trainer


@define_stage("train")
def search(context: RunContext, settings: Settings, trainer: Trainer) -> Trainer:
    """`settings` are those of the run; the `graph` settings of `trainer` are already resolved."""
    last_search, reason = find_reusable_search(context, settings, trainer.task)
    report = last_search and _reuse_selection(trainer, last_search)
    if report:
        log_progress(f"Reusing the last choice: {report.search['winner']}.")
    else:
        if last_search:
            reason = "the last choice has lost quality on validation"
            trainer = select_edge_weighting(trainer.replace_sections({"graph": settings.graph.model_dump()}))
        if reason:
            log_progress(f"Searching for the best model: {reason}.")
        report = _run_search(trainer, hash_search_settings(settings, trainer.task))
    if report.search["chosen"]["model"]["name"] == BASELINES[trainer.task]:
        report.warnings.append(f"auto serves the baseline, not a trained model: {report.search['reason']}.")
    context.record_result(report)
    log_to_prefect(f"Selected {report.search['winner']}: {report.search['reason']}.")
    return replace(trainer.replace_sections(report.search["chosen"]), search=report.search)


def _get_baseline_trainer(trainer: Trainer) -> Trainer:
    """Return the trainer on the baseline's graph. Only the order of a user's own items depends on edge weights."""
    if trainer.task == "rating" or (
        trainer.exclude_seen and not trainer.context.get_result(trainer.graph).has_unseen_edges
    ):
        return trainer
    return trainer.replace_sections({"graph": trainer.settings.graph.model_dump() | BASELINE_WEIGHTING})


def _run_search(trainer: Trainer, settings_hash: str) -> SearchReport:
    settings, model_search, method = trainer.settings, create_model_search(trainer), trainer.settings.augment.method
    if method == "galore":
        winner = model_search.select_single_model(lambda model: model.augmentable)
    else:
        winner = model_search.select_blend(model_search.select_single_model())
        if method == "auto":
            winner = model_search.select_galore(winner, settings.augment.allowance)
    baseline_trainer = _get_baseline_trainer(trainer)
    winner = model_search.apply_baseline(winner, CachedCandidateEvaluator(baseline_trainer))
    if winner.model == STRONGEST_BASELINES[trainer.task]:
        settings, method = baseline_trainer.settings, "none"
    reason, metrics, warnings = model_search.explain_selection(winner), winner.metrics, []
    if metrics.pairs < MIN_VALIDATION_PAIRS:
        warnings.append(
            f"The log is so small that validation has only {metrics.pairs} pairs to find. "
            "Its metrics are too noisy to trust."
        )
    is_augmented = winner.is_augmented or method == "galore"
    augment_settings = settings.augment.model_copy(update={"method": "galore" if is_augmented else "none"})
    sections = zip(SELECTED_SECTIONS, (settings.graph, winner.model, augment_settings), strict=True)
    document = {
        "winner": describe_model(winner.model, is_augmented),
        "reason": reason,
        "metric": metrics.metric,
        "validation": metrics.value,
        "tried": model_search.report_rows,
        "no_hits": model_search.has_no_hits,
        "chosen": {name: section.model_dump(mode="json") for name, section in sections},
        "asked": settings_hash,
        "reused": 0,
    }
    return SearchReport(document, warnings)


def _reuse_selection(trainer: Trainer, last_search: Mapping[str, Any]) -> SearchReport | None:
    """Return None if the last selection has lost quality on validation, or now trails the baseline."""
    trainer, start_time = trainer.replace_sections(last_search["chosen"]), time.perf_counter()
    metrics = CachedCandidateEvaluator(trainer)(trainer.settings.model, trainer.settings.augment.method == "galore")
    if metrics.metric != last_search["metric"] or has_dropped(last_search, metrics.value, trainer.task):
        return None
    baseline_metrics = CachedCandidateEvaluator(_get_baseline_trainer(trainer))(STRONGEST_BASELINES[trainer.task])
    if loses_to_baseline(metrics, baseline_metrics, trainer.task):
        return None
    reuse_count, seconds = last_search["reused"] + 1, round(time.perf_counter() - start_time, 1)
    reason = f"it won the last search, {reuse_count} scheduled run{'s' * (reuse_count > 1)} ago, and still does well"
    row = {"candidate": last_search["winner"], "validation": metrics.value, "seconds": seconds, "outcome": "reused"}
    return SearchReport({**last_search, "reused": reuse_count, "reason": reason, "tried": [row]}, [])
