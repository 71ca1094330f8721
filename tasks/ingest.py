"""ingest: read the log and the catalogue into typed tables."""

from dataclasses import replace

from recpipe.base.errors import UsageError
from recpipe.base.settings import suggest_choice
from recpipe.config.gate import GATE_CHECKS
from recpipe.config.settings import Settings
from recpipe.data.as_of import parse_as_of
from recpipe.data.drift.settings import CHECKS
from recpipe.data.validation.expectations import VALID_SHARE_CHECK, get_expectation_name
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.schemas.stage_results import IngestResult
from recpipe.sources.catalogue import add_unlisted_items, compute_coverage, read_catalogue
from recpipe.sources.columns.roles import describe_roles
from recpipe.sources.events import read_events
from recpipe.sources.protocol import DataSource
from recpipe.sources.registry import open_inputs
from recpipe.sources.settings import InputSettings
from recpipe.store.workspace import ArtifactRef


@define_stage("ingest")
def ingest(context: RunContext, settings: Settings) -> ArtifactRef[IngestResult]:
    _check_run_options(context, settings)
    log_source, catalogue_source = open_inputs(settings.input)
    # The cache key has the sources' fingerprints in place of their paths.
    input_settings = settings.input.model_copy(update={"interactions": [], "items": None, "target_event_types": "auto"})
    return _read_input(context, log_source, catalogue_source, input_settings)


def _check_run_options(context: RunContext, settings: Settings) -> None:
    """Reject a bad `as_of` or `accept` before any input is read."""
    if context.as_of:
        parse_as_of(context.as_of, settings.input.timezone)
    check_names = [
        *CHECKS,
        VALID_SHARE_CHECK,
        *map(get_expectation_name, settings.validation.expectations),
        *GATE_CHECKS,
    ]
    for name in context.accept:
        if name not in check_names:
            raise UsageError(f"There is no check {name!r} to accept. {suggest_choice(name, check_names)}")


@cache_step("ingest", IngestResult)
def _read_input(
    context: RunContext, log: DataSource, catalogue: DataSource | None, settings: InputSettings
) -> StepOutput[IngestResult]:
    events, result = read_events(log, settings)
    tables = {"interactions": events}
    summary = f"{events.height:,} rows" + (f" from {len(result.files):,} files" if len(result.files) > 1 else "")
    summary += f"; {describe_roles(result.columns)}"
    if catalogue:
        items, tables["attributes"] = read_catalogue(catalogue, settings)
        tables["items"] = add_unlisted_items(items, events)
        result = replace(result, catalogue_coverage=compute_coverage(items, events))
        summary += f"; {items.height:,} items in the catalogue"
        if names := tables["attributes"]["attribute"].unique(maintain_order=True).to_list():
            summary += f" (attributes: {', '.join(names)})"
        if unlisted_count := tables["items"].height - items.height:
            summary += f", and {unlisted_count:,} that it lacks are unavailable"
    return StepOutput(tables, replace(result, summary=summary))
