"""The release gate. It depends on what is published, so it is never cached."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Literal

import polars as pl

from recpipe.config.settings import Settings
from recpipe.engine.context import RunContext
from recpipe.engine.stage import TaskOutcome, define_stage
from recpipe.models.registry import BASELINES
from recpipe.release.gate.watermark import WATERMARK_TOLERANCE, drop_future_events, get_watermark
from recpipe.schemas.stage_results import EvaluateResult, ExportResult, ReleaseMetadata
from recpipe.store import hashing
from recpipe.store.artifact import Artifact
from recpipe.store.runs.records import CheckResult
from recpipe.store.runs.results import CheckReport
from recpipe.store.workspace import RETAINED_MANIFEST_COUNT, ArtifactRef, Workspace
from recpipe.tasks.references import ModelArtifacts, SplitLog

# `unchanged`: the current release has the same lists and model. `backfill`: it has newer events.
type Decision = Literal["publish", "hold", "unchanged", "unpublished", "backfill"]


@dataclass(frozen=True)
class ReleaseCandidate:
    lists: ArtifactRef[ExportResult]
    model: ModelArtifacts
    metadata: ReleaseMetadata
    failed_checks: list[CheckResult]
    decision: Decision

    @property
    def blocking_checks(self) -> list[CheckResult]:
        return [result for result in self.failed_checks if result.is_blocking]

    @property
    def task_outcome(self) -> TaskOutcome:
        if self.decision == "hold":
            return TaskOutcome("Held", " ".join(f"{result.check}: {result.detail}" for result in self.blocking_checks))
        if failed_names := ", ".join(result.check for result in self.failed_checks):
            return TaskOutcome("Completed", f"Checks that failed without holding the release: {failed_names}.")
        return TaskOutcome("Completed", "No check failed.")


@define_stage("export")
def gate(
    context: RunContext,
    settings: Settings,
    parts: SplitLog,
    evaluation: ArtifactRef[EvaluateResult],
    model: ModelArtifacts,
    lists: ArtifactRef[ExportResult],
) -> ReleaseCandidate:
    """Decide whether to publish. Record the checks, and the current release's accuracy on the events since."""
    from recpipe.release.gate.checks import (
        GateMetrics,
        ListChanges,
        compute_retained_margin_ratio,
        fail_blocked_checks,
        run_gate_checks,
    )
    from recpipe.release.gate.current import ReleaseComparison, compare_with_current
    from recpipe.release.gate.refit import measure_refit_overlap

    workspace, log, exclude_seen = context.workspace, parts.log, settings.export.exclude_seen
    validated, exported = context.open_artifact(log.events), context.open_artifact(lists)
    evaluated, export_result = context.get_result(evaluation), context.get_result(lists)
    model_name, events_hash = context.get_result(model.train).model, validated.get_content_hash("clean")
    events = drop_future_events(validated.scan_table("clean"), log.profile.as_of)
    watermark = events.select(pl.max("timestamp")).collect().item()
    # A future event must not make an old extract look new.
    as_of = watermark.isoformat() if watermark and not context.as_of else log.profile.as_of
    candidate = replace(
        GateMetrics.from_metadata(evaluated.gate_metrics),
        task=log.task,
        split_method=context.get_result(parts.artifact).method,
        exclude_seen=exclude_seen,
        target_event_types=context.get_result(log.events).target_event_types,
        score_swap_overlap=export_result.score_swap_overlap,
    )

    current_id = workspace.history.get_current()
    earlier_metrics, comparison, blocked_results = [], ReleaseComparison(), []
    if current_id and not _is_backfill(workspace, as_of):
        releases = islice(workspace.iter_published_releases(), RETAINED_MANIFEST_COUNT)
        earlier_metrics = [
            GateMetrics.from_metadata(release.get_result(ReleaseMetadata).gate_metrics) for release in releases
        ]
        current = Artifact.from_path(workspace.root / "releases" / current_id)
        comparison = compare_with_current(current, exported, events, events_hash, settings.input.timezone)
        blocked_results = fail_blocked_checks(current_id, comparison.damaged_files)
    refit_overlap = measure_refit_overlap(
        context.open_artifact(evaluation), exported, context.open_artifact(parts.artifact), exclude_seen
    )
    live, changes = comparison.live, ListChanges(comparison.lost_user_share, comparison.churn, refit_overlap)
    results = run_gate_checks(candidate, earlier_metrics, live, changes, settings.gate)
    if model_name in BASELINES.values():  # a baseline that was named is not held for trailing another
        results = [result for result in results if result.check != "baseline"]
    completed_checks = {result.check for result in results}  # older releases may have sufficed for `lift`
    results += [result for result in blocked_results if result.check not in completed_checks]

    # A failed `refit` holds even a first release, since the metrics that it reports would be of other lists.
    results = [
        replace(
            result,
            severity="fail" if settings.gate.enabled and (current_id or result.check == "refit") else "warn",
            accepted=not result.passed and result.check in context.accept,
        )
        for result in results
    ]
    live_summary, failed_checks = live.summary if live else {}, [result for result in results if not result.passed]
    context.record_result(CheckReport(results, export_result.warnings, as_of, live_summary))
    candidate = replace(
        candidate,
        failed_checks=[result.check for result in failed_checks],
        retained_margin_ratios=compute_retained_margin_ratio(live, earlier_metrics[0]) if live else {},
    )
    release_refs = (lists, *model.by_stage.values())
    metadata = ReleaseMetadata(
        run_id=context.run_id,
        model=model_name,
        task=log.task,
        as_of=as_of,
        metrics=evaluated.metrics,
        intervals=evaluated.intervals,
        live=live_summary,
        settings=settings.model_dump(mode="json"),
        search=model.search,
        profile=log.profile.to_manifest(),
        gate_metrics=candidate.to_metadata(),
        watermark=watermark and watermark.isoformat(),
        events_hash=events_hash,
        content_hash=hashing.hash_json([context.open_artifact(ref).get_content_hash() for ref in release_refs]),
    )
    return ReleaseCandidate(lists, model, metadata, failed_checks, _decide_release(context, metadata, failed_checks))


def _decide_release(context: RunContext, metadata: ReleaseMetadata, failed_checks: list[CheckResult]) -> Decision:
    if _matches_current_release(context.workspace, metadata.content_hash):
        return "unchanged"
    if not context.publish:
        return "unpublished"
    if _is_backfill(context.workspace, metadata.as_of):
        return "backfill"
    return "hold" if any(result.is_blocking for result in failed_checks) else "publish"


def _matches_current_release(workspace: Workspace, content_hash: str) -> bool:
    current = next(workspace.iter_published_releases(), None)
    if current is None or current.get_result(ReleaseMetadata).content_hash != content_hash:
        return False
    return workspace.find_artifact(workspace.get_current_location() or "") is not None


def _is_backfill(workspace: Workspace, as_of: str | None) -> bool:
    """Compare `as_of` with the current release's watermark, since its own `as_of` may be later than its events."""
    current = next(workspace.iter_published_releases(), None)
    watermark = get_watermark(current) if current else None
    return bool(watermark and as_of and datetime.fromisoformat(as_of) + WATERMARK_TOLERANCE < watermark)
