"""split: divide the events into train, valid and test."""

from recpipe.config.settings import Settings
from recpipe.data.settings import SplitSettings
from recpipe.data.split import split_events
from recpipe.engine.cache import StepOutput, cache_step
from recpipe.engine.context import RunContext
from recpipe.engine.stage import define_stage
from recpipe.schemas.stage_results import SplitResult, ValidateResult
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.references import SplitLog, ValidatedLog
from recpipe.training.settings import Horizon


@define_stage("split")
def split(context: RunContext, settings: Settings, log: ValidatedLog) -> SplitLog:
    parts = _split_events(context, log.events, settings.split, settings.seed)
    result = context.get_result(parts)
    return SplitLog(log, parts, Horizon(result.validation_duration, result.method == "leave-last-out"))


@cache_step("split", SplitResult)
def _split_events(
    context: RunContext, clean: ArtifactRef[ValidateResult], settings: SplitSettings, seed: int
) -> StepOutput[SplitResult]:
    parts = split_events(context.read_table(clean), settings, seed)
    tables = {"train": parts.train, "valid": parts.valid, "test": parts.test}
    return StepOutput(tables, parts.result)
