"""The decorator that makes a function a stage of the pipeline: a Prefect task that `until` can stop before."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, Concatenate, NamedTuple, Protocol, cast, runtime_checkable

from prefect import State, Task, allow_failure, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.states import Completed, Failed

from recpipe.base.stages import STAGES
from recpipe.engine.connection import is_run_tracked
from recpipe.engine.context import RunContext, collect_steps
from recpipe.engine.retries import TRANSIENT_IO
from recpipe.store.redaction import redact_errors, restore_errors
from recpipe.store.runs.records import Phase, StageRecord, is_detached

_upstream_states: ContextVar[Sequence[State[Any]]] = ContextVar("upstream_states", default=())
_is_inside_subtask = ContextVar("is_inside_subtask", default=False)


class TaskOutcome(NamedTuple):
    """The final state of a task that raised no error. `Held` is a failed state, and the others are completed."""

    state_name: str
    message: str


@runtime_checkable
class HasTaskOutcome(Protocol):
    """A stage's result that sets the state of its task. Otherwise the stage's cached steps determine it."""

    @property
    def task_outcome(self) -> TaskOutcome: ...


class StageDecorator(Protocol):
    def __call__[**P, R](
        self, function: Callable[Concatenate[RunContext, P], R], /
    ) -> Callable[Concatenate[RunContext, P], R]: ...


@contextmanager
def chain_stages() -> Iterator[None]:
    """Start a new chain of dependencies: in Prefect's graph, each stage in the block depends on the one before."""
    with _upstream_states.set(()):
        yield


def define_stage(stage: str) -> StageDecorator:
    """Return a decorator for a function that belongs to `stage`. The Prefect task takes the function's name.

    The task run's name adds the `model_name` of the first argument that has one, and the phase.
    Calling the function raises `StopRun` if `stage` lies past `until`.
    """
    assert stage in STAGES

    def decorate_function[**P, R](
        function: Callable[Concatenate[RunContext, P], R], /
    ) -> Callable[Concatenate[RunContext, P], R]:
        @wraps(function)
        def call_stage(context: RunContext, /, *arguments: P.args, **keywords: P.kwargs) -> R:
            context.stop_if_excluded(stage)
            call = partial(function, context, *arguments, **keywords)  # Prefect does not look inside a `partial`
            if is_detached():  # on a Dask worker, which may have no Prefect server
                return call()
            model_name = next((value.model_name for value in arguments if hasattr(value, "model_name")), None)
            label = get_task_label(function.__name__, stage, context.phase, model_name)
            return run_chained_task(function.__name__, label, call)

        return call_stage

    return decorate_function


def get_task_label(name: str, stage: str, phase: Phase, model_name: str | None) -> str:
    """Return a name such as `train: lightgcn (refit)`. Export runs only once, so it has no phase."""
    return name + f": {model_name}" * bool(model_name) + " (refit)" * (phase == "refit" and stage != "export")


def run_chained_task[R](name: str, label: str, call: Callable[[], R]) -> R:
    """Return the result of `call`, run as a task that depends on the previous task of the chain."""
    upstream = [allow_failure(state) for state in _upstream_states.get()]  # a held release is still written
    state = _create_task(name, label, TRANSIENT_IO)(call, wait_for=upstream, return_state=True)
    _upstream_states.set([state])
    return cast(R, _get_task_result(state))


def run_subtask[R](name: str, label: str, call: Callable[[], R]) -> R:
    """Return the result of `call`, which a tracked run shows as a task inside the current stage."""
    if not is_run_tracked() or is_detached() or _is_inside_subtask.get():
        return call()
    with _is_inside_subtask.set(True), restore_errors():
        return cast(R, _get_task_result(_create_task(name, label, {})(call, return_state=True)))


def describe_steps(steps: Sequence[StageRecord]) -> TaskOutcome:
    """Return the outcome of a task that recorded `steps`, with the reason that it ran or did not."""
    if not steps:
        return TaskOutcome("Reused", "The search, earlier in this run, already did this work.")
    if built_steps := [step for step in steps if step.artifact and not step.cached]:
        return TaskOutcome("Completed", f"Not cached: {built_steps[0].why}.")
    if any(step.cached for step in steps):
        return TaskOutcome("Cached", "Its inputs, settings and code are unchanged.")
    return TaskOutcome("Skipped", steps[-1].note)


def _create_task(name: str, label: str, retry_options: dict[str, Any]) -> Task[..., Any]:
    # Prefect's own cache pickles results, and sees neither changed files nor changed code.
    options: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False} | retry_options
    return cast(Task[..., Any], task(name=name, task_run_name=lambda: label, **options)(_run_task))


@redact_errors()
def _run_task(call: Callable[[], object]) -> State[Any]:
    with collect_steps() as steps:
        result = call()
    outcome = result.task_outcome if isinstance(result, HasTaskOutcome) else describe_steps(steps)
    if outcome.state_name != "Completed" and (task_context := TaskRunContext.get()):
        # Prefect's graph shows a task's name and its state's type, so a skipped task would look like one that ran.
        task_context.task_run.name += f" [{outcome.state_name.lower()}]"
    create_state = Failed if outcome.state_name == "Held" else Completed
    return create_state(name=outcome.state_name, message=outcome.message, data=_TaskResult(result))


class _TaskResult:
    """Hides a result from Prefect, which would search it for futures, and cannot tell None from no result."""

    def __init__(self, value: object) -> None:
        self.value = value


def _get_task_result(state: State[Any]) -> object:
    result: Any = state.result(raise_on_failure=state.name != "Held")
    return result.value
