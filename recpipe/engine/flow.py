"""The decorator that makes a function a Prefect flow whose name, tags and final state describe its run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Concatenate, cast

from prefect import State, flow, get_client, get_run_logger
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed
from prefect.utilities.engine import link_state_to_flow_run_result

from recpipe.base.errors import RecpipeError
from recpipe.config.settings import Settings
from recpipe.engine.connection import is_run_tracked
from recpipe.engine.context import RunContext
from recpipe.release.notifications import explain_no_release
from recpipe.store.redaction import redact_errors, remove_user_id_settings
from recpipe.store.runs.records import RunRecord, load_run

_OPTION_NAMES = ("until", "force", "publish", "as_of", "scheduled", "accept")

_uses_current_flow_run = ContextVar("uses_current_flow_run", default=False)


@contextmanager
def use_current_flow_run() -> Iterator[None]:
    """Run the block's stages as tasks of the calling flow, instead of in a subflow. The caller sets the final state."""
    with _uses_current_flow_run.set(True):
        yield


@dataclass(frozen=True)
class RunFlow[**P, R]:
    """Calling it returns the function's result, even if the flow run ends in a failed state such as `Held`."""

    name: str
    function: Callable[Concatenate[RunContext, P], R]
    upstream_results: Sequence[object] = ()

    def add_upstream(self, *values: object) -> RunFlow[P, R]:
        """Return a copy whose flow run depends on whichever tasks of the caller's flow returned `values`."""
        return replace(self, upstream_results=values)

    def __call__(self, context: RunContext, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        @redact_errors()
        def call_function() -> R:
            _label_flow_run(context)
            return self.function(context, *arguments, **keywords)

        if _uses_current_flow_run.get():
            return call_function()

        # Prefect's server stores a flow's parameters, so these are only a description, and the arguments stay here.
        def run_flow(workspace: str, options: dict[str, Any], settings: Any) -> State[Any]:
            try:
                result = call_function()
            except RecpipeError as error:
                return create_failed_state(error)
            return create_final_state(load_run(context.workspace, context.run_id), result)

        prefect_flow: Any = flow(
            name=self.name,
            description=self.function.__doc__,
            flow_run_name=lambda: get_flow_run_name(context),
            persist_result=False,
            validate_parameters=False,
        )(run_flow)
        options = {name: getattr(context, name) for name in _OPTION_NAMES}
        state = prefect_flow(
            context.root, options, _describe_settings(arguments[0]), wait_for=self.upstream_results, return_state=True
        )
        # Without `_sync`, Prefect returns a coroutine if the caller has a running event loop, as a notebook does.
        result = state.result(raise_on_failure=not state.is_failed(), _sync=True)
        if isinstance(result, BaseException):
            raise result
        link_state_to_flow_run_result(state, result)  # so that a task that receives it depends on this flow run
        return cast(R, result)


@dataclass(frozen=True)
class define_flow:
    """Decorates a function whose first parameters are the run's context and its settings, or a list of settings."""

    name: str

    def __call__[**P, R](self, function: Callable[Concatenate[RunContext, P], R]) -> RunFlow[P, R]:
        return RunFlow(self.name, function)


def create_failed_state(error: RecpipeError) -> State[Any]:
    """Log `error` without the traceback that Prefect would add if the flow raised it."""
    get_run_logger().error("%s", error)
    return Failed(message=str(error), data=error)


def create_final_state(record: RunRecord | None, result: object = None) -> State[Any]:
    """Return the state of a flow run that raised no error. A scheduled run fails unless its release is current."""
    if record is None:
        return Completed(data=result)
    if record.status == "held":
        return Failed(name="Held", message=record.error, data=result)
    if explanation := explain_no_release(record):
        status, message = explanation
        return (Completed if status == "unchanged" else Failed)(name=status.capitalize(), message=message, data=result)
    is_cached = all(step.cached for step in record.stages if step.artifact) and not record.has_new_release
    return Completed(name="Cached" if is_cached else "Completed", message=describe_outcome(record), data=result)


def describe_outcome(record: RunRecord) -> str:
    """Return a sentence on what the run did to the workspace's releases."""
    release_id = (record.release or "").rpartition("/")[2]
    match record.status:
        case "published" if record.has_new_release:
            return f"Published release {release_id}."
        case "published":
            return f"Nothing changed, so release {release_id} stays current."
        case "unpublished":
            return f"The result is release {release_id}. This run did not publish it."
        case "stopped":
            return "Stopped before export, as requested. Nothing was published."
    return record.error or f"The run's status is {record.status}."


def get_flow_run_id() -> str | None:
    """Return the id of the current flow run, unless it is on the private server."""
    flow_context = FlowRunContext.get()
    return str(flow_context.flow_run.id) if is_run_tracked() and flow_context and flow_context.flow_run else None


def redact_settings(settings: Settings, exclude_defaults: bool = False) -> dict[str, Any]:
    """Return `settings` as JSON, without those that may contain user ids."""
    return remove_user_id_settings(settings.model_dump(mode="json", exclude_defaults=exclude_defaults))


def _describe_settings(settings: object) -> object:
    if isinstance(settings, list):
        return [_describe_settings(variant) for variant in settings]
    assert isinstance(settings, Settings)
    document = redact_settings(settings, exclude_defaults=True)
    return document | {"model": {"name": settings.model.name} | document.get("model", {})}


def get_flow_run_name(context: RunContext) -> str:
    return f"{context.workspace.root.name}-{context.run_id}"


def _label_flow_run(context: RunContext) -> None:
    """Give the current flow run the run's name and tags. A deployment creates it before either is known."""
    flow_context = FlowRunContext.get()
    if not (is_run_tracked() and flow_context and (flow_run := flow_context.flow_run)):
        return
    flow_run.name, flow_run.tags = get_flow_run_name(context), sorted({*flow_run.tags, *context.tags})
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=flow_run.name, tags=flow_run.tags)
