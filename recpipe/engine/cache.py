"""The artifact cache: a step runs only if no artifact exists for its arguments, the code and the libraries."""

import math
import time
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import wraps
from inspect import signature
from typing import Any, Concatenate

from recpipe.base.errors import UsageError
from recpipe.base.progress import log_progress, observe_validation_metrics, report_validation_metric, track_progress
from recpipe.engine.cache_keys import describe_content, explain_cache_miss, hash_inputs, list_input_artifacts
from recpipe.engine.context import RunContext
from recpipe.engine.log_routing import log_to_prefect
from recpipe.engine.memory import PeakMemory
from recpipe.schemas.stage_results import StageResult
from recpipe.store import hashing
from recpipe.store.parquet import Table
from recpipe.store.runs.records import StageRecord
from recpipe.store.workspace import ArtifactRef
from recpipe.training.settings import ModelSettings

_METRIC_LOG_INTERVAL_SECONDS = 5


@dataclass(frozen=True)
class StepOutput[R: StageResult]:
    tables: Mapping[str, Table]
    result: R | Callable[[], R]  # a function is called after the tables are written, for those that come in parts


@dataclass(frozen=True)
class cache_step[R: StageResult]:
    """Decorates a function from references and settings to tables, which then returns a reference to its artifact.

    The cache key covers every argument, so a step cannot depend on a setting that does not rerun it.
    """

    stage: str
    result_type: type[R]
    name: str = ""  # in run records, if the stage has several kinds of step
    numeric: bool = False  # whether it runs with torch seeded, and its key covers the seed and the device

    def __call__[**P](
        self, function: Callable[Concatenate[RunContext, P], StepOutput[R]]
    ) -> Callable[Concatenate[RunContext, P], ArtifactRef[R]]:
        parameter_names = list(signature(function, annotation_format=Format.STRING).parameters)[1:]

        @wraps(function)
        def call_step(context: RunContext, /, *arguments: P.args, **keywords: P.kwargs) -> ArtifactRef[R]:
            named_arguments = dict(zip(parameter_names, arguments, strict=False)) | keywords
            return self._load_or_build(context, named_arguments, lambda: function(context, *arguments, **keywords))

        return call_step

    def _load_or_build(
        self, context: RunContext, arguments: dict[str, Any], build_output: Callable[[], StepOutput[R]]
    ) -> ArtifactRef[R]:
        start_time, name, workspace = time.perf_counter(), self.name or self.stage, context.workspace
        content, environment = describe_content(workspace, arguments), self._describe_environment(context)
        key = hashing.hash_json([name, content, environment])[:20]
        ref = ArtifactRef[R](self.stage, key, result_type=self.result_type.__name__)
        is_forced = self.stage in context.force
        is_cached = not is_forced and workspace.find_artifact(ref.location) is not None
        step = StageRecord(self.stage, context.phase, is_cached, 0.0, ref.location, task=name)
        step = replace(
            step, inputs=list_input_artifacts(arguments), given=hash_inputs(arguments, content | environment)
        )
        label = name if context.phase == "evaluate" or self.stage == "export" else f"{name} (refit)"
        label += next((f", {value.name}" for value in arguments.values() if isinstance(value, ModelSettings)), "")

        if not is_cached:
            reason = "--force asked for it" if is_forced else explain_cache_miss(workspace, context.run_id, step)
            with track_progress(label), self._seed_if_numeric(context), PeakMemory() as memory:
                with _capture_validation_metrics(label) as validation_curve:
                    output = build_output()
                if describe_content(workspace, arguments) != content:
                    raise UsageError(
                        f"The input of {self.stage} changed while it was read. Run again once it is complete."
                    )

                def get_metadata() -> dict[str, Any]:
                    result = output.result() if callable(output.result) else output.result
                    return replace(result, validation_curve=validation_curve).to_metadata()

                workspace.commit_artifact(context.run_id, ref, output.tables, get_metadata, is_forced)
            step = replace(step, why=reason, peak_bytes=memory.peak)

        result = context.get_result(ref)
        for share_done, value in result.validation_curve if is_cached else ():
            report_validation_metric(share_done, value)
        seconds = time.perf_counter() - start_time
        context.record_result(replace(step, note=result.summary, seconds=round(seconds, 3)))
        log_to_prefect(f"{label}: {result.summary}")
        log_progress(f"{label}: {'reused' if is_cached else f'done in {seconds:.1f} s'}")
        return ref

    def _describe_environment(self, context: RunContext) -> dict[str, Any]:
        environment = {"recpipe's code": hashing.hash_source(), "library versions": hashing.get_library_versions()}
        return environment | ({"seed": context.seed, "device": context.device.type} if self.numeric else {})

    def _seed_if_numeric(self, context: RunContext) -> AbstractContextManager[None]:
        if not self.numeric:
            return nullcontext()
        from recpipe.kernels.runtime import seed_torch  # imports torch, which the data stages do not need

        return seed_torch(context.seed)


@contextmanager
def _capture_validation_metrics(label: str) -> Iterator[list[tuple[float, float]]]:
    """Collect finite `(share_done, value)` pairs, log some, and forward every pair to the enclosing observer."""
    pairs, enclosing_context = [], copy_context()
    last_log_time = -math.inf

    def capture_metric(share_done: float, value: float) -> None:
        nonlocal last_log_time
        if math.isfinite(value):
            pairs.append((share_done, value))
        if (now := time.monotonic()) - last_log_time > _METRIC_LOG_INTERVAL_SECONDS:
            last_log_time = now
            log_to_prefect(f"{label}: validation metric {value:.4f} after {share_done:.0%} of model.epochs")
        enclosing_context.run(report_validation_metric, share_done, value)

    with observe_validation_metrics(capture_metric):
        yield pairs
