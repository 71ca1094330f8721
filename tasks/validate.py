"""validate: quarantine bad rows, and check the log against expectations and earlier releases."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Literal
from zoneinfo import ZoneInfo

from recpipe.base.errors import DataError
from recpipe.config.settings import Settings
from recpipe.data.as_of import parse_as_of
from recpipe.data.drift.runner import Outcome, check_catalogue_coverage, run_drift_checks
from recpipe.data.profile import Profile, compute_user_sketches
from recpipe.data.validation.expectations import MALFORMED_ROW_CHECKS
from recpipe.data.validation.rows import ValidationContext, validate_events
from recpipe.data.validation.settings import ValidateSettings
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.schemas.stage_results import IngestResult, ReleaseMetadata, ValidateResult
from recpipe.sources.aliases import OPTIONAL_LOG
from recpipe.store.artifact import Artifact
from recpipe.store.runs.records import CheckResult
from recpipe.store.runs.results import CheckReport
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.references import ValidatedLog


@define_stage("validate")
def validate(context: RunContext, settings: Settings, raw_log: ArtifactRef[IngestResult]) -> ValidatedLog:
    ingested = context.get_result(raw_log)
    as_of = parse_as_of(context.as_of, settings.input.timezone) if context.as_of else None
    row_settings = settings.validation.model_copy(update={"checks": {}})
    row_context = _build_validation_context(ingested, settings, as_of)
    checked_log = _validate_rows(context, raw_log.select_table("interactions"), row_settings, row_context)
    profile = enforce_data_checks(context, settings, ingested, checked_log, as_of)
    task = settings.resolve_task(context.get_result(checked_log).has_ratings)
    catalogue = raw_log.select_table("items") if settings.input.items else None
    return ValidatedLog(task, checked_log.select_table("clean"), catalogue, profile)


def _build_validation_context(ingested: IngestResult, settings: Settings, as_of: datetime | None) -> ValidationContext:
    """Include the current time only if the log has future events, so that any other log stays cached."""
    now = datetime.now(UTC)
    has_future_events = ingested.newest_timestamp and ingested.newest_timestamp > now.isoformat()
    file_names = [file.name for file in ingested.files]
    return ValidationContext(
        file_names,
        settings.input.event_weights,
        settings.input.timezone,
        as_of,
        now if has_future_events else None,
        settings.input.target_event_types,
        uses_input_order=settings.split.method == "leave-last-out" and not ingested.newest_timestamp,
    )


@cache_step("validate", ValidateResult)
def _validate_rows(
    context: RunContext, events: ArtifactRef[IngestResult], settings: ValidateSettings, options: ValidationContext
) -> StepOutput[ValidateResult]:
    validated = validate_events(context.read_table(events), settings, options)
    reasons = validated.quarantine["reason"].value_counts().sort("count", "reason", descending=[True, False])
    summary = f"{validated.clean.height:,} kept, {validated.quarantine.height:,} set aside"
    if reasons.height:
        summary += f" ({', '.join(f'{reason}: {count:,}' for reason, count in reasons.iter_rows())})"
    if validated.target_event_types:
        summary += f"; target events: {', '.join(validated.target_event_types)}"
    result = ValidateResult(
        target_event_types=validated.target_event_types,
        summary=summary,
        has_ratings=validated.clean["rating"].count() > 0,
        profile=asdict(validated.profile),
        warnings=validated.warnings,
    )
    return StepOutput(
        {"clean": validated.clean, "quarantine": validated.quarantine, "checks": validated.checks}, result
    )


def enforce_data_checks(
    context: RunContext,
    settings: Settings,
    ingested: IngestResult,
    checked_log: ArtifactRef[ValidateResult],
    as_of: datetime | None,
) -> Profile:
    """Record every check's result, and raise `DataError` if one fails. It is never cached."""
    artifact, validated, now = context.open_artifact(checked_log), context.get_result(checked_log), datetime.now(UTC)
    profile = Profile.load(validated.profile)
    newest = datetime.fromisoformat(profile.newest) if profile.newest else None
    # A date in the future would make every run until then a backfill.
    run_date = min(as_of or newest, now).isoformat() if newest else None
    content_hash = artifact.get_content_hash("clean")
    columns = {role: name for role, name in ingested.columns.items() if role not in OPTIONAL_LOG}
    profile = replace(profile, as_of=run_date, content=content_hash, columns=columns, header=ingested.header)

    results, checks = list(_list_unmet_expectations(context, artifact)), settings.validation.checks
    if profile.rows:
        clock = (as_of or (None if context.scheduled else newest) or now).astimezone(ZoneInfo(settings.input.timezone))
        earlier_profiles = filter(None, map(_load_profile, context.workspace.iter_published_releases()))
        outcomes = run_drift_checks(
            profile, earlier_profiles, checks, clock, is_clock_as_of=bool(as_of), scheduled=context.scheduled
        )
        results += _convert_outcomes(context, outcomes)
        if ingested.catalogue_coverage is not None:
            outcomes = check_catalogue_coverage(ingested.catalogue_coverage, bool(newest), checks)
            results += _convert_outcomes(context, outcomes)
    context.record_result(CheckReport(results, [*ingested.warnings, *validated.warnings], run_date))

    if failures := [result for result in results if result.is_blocking]:
        lines = [f"{failure.check}: {failure.detail}" for failure in failures]
        lines.append(f"Nothing was published. checks.parquet and quarantine.parquet are in {artifact.path}.")
        if profile.rows:
            options = " ".join(f"--accept {shlex.quote(failure.check)}" for failure in failures)
            lines.append(f"If the change is real, run again with {options}")
        raise DataError("\n".join(["The log failed its checks.", *lines]))
    return profile


def _list_unmet_expectations(context: RunContext, artifact: Artifact) -> Iterator[CheckResult]:
    """Malformed rows within the limit give no result: the stage's summary counts them."""
    for row in artifact.read_table("checks").iter_rows(named=True):
        if not row["passed"] and row["check"] not in MALFORMED_ROW_CHECKS:
            severity: Literal["fail", "warn"] = "fail" if row["blocking"] else "warn"
            is_accepted = row["check"] in context.accept
            yield CheckResult(
                "validate", row["check"], False, severity, row["observed"], row["allowed"], row["detail"], is_accepted
            )


def _load_profile(release: Artifact) -> Profile | None:
    """Return the release's profile, with sketches of users and pairs if its manifest or its graph provides them."""
    if not (stored_profile := release.get_result(ReleaseMetadata).profile):
        return None
    profile = Profile.load(stored_profile)
    with suppress(OSError):
        if "user" not in profile.sketches and (graph := release.open_child("model/graph")) and graph.verify_checksums():
            users, items = graph.read_table("users")["user"], graph.read_table("items")["item"]
            edges = graph.scan_table("edges").select("user_index", "item_index").collect()
            return replace(profile, sketches=profile.sketches | compute_user_sketches(users, items, edges))
    return profile


def _convert_outcomes(context: RunContext, outcomes: Iterable[Outcome]) -> Iterator[CheckResult]:
    for check, severity, (passed, observed, allowed, explanation, _) in outcomes:
        detail = "" if passed else f"{observed[0].upper()}{observed[1:]}; allowed: {allowed}. {explanation}"
        is_accepted = not passed and check in context.accept
        yield CheckResult("validate", check, passed, severity, observed, allowed, detail, is_accepted)
