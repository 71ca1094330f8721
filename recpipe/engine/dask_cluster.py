"""Maps a function over argument lists, in parallel on a Dask cluster or sequentially without one."""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from recpipe.base.errors import RecpipeError, UsageError
from recpipe.base.process import use_run_environment
from recpipe.engine.connection import is_run_tracked
from recpipe.engine.context import DaskClusterConfig, RunContext
from recpipe.engine.retries import TRANSIENT_IO
from recpipe.engine.stage import run_subtask
from recpipe.store import hashing
from recpipe.store.redaction import describe_error, redact_errors
from recpipe.store.runs.records import StageRecord, detach_run_record, load_run
from recpipe.store.s3.local_copies import protect_copies

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.1
_worker_lock = threading.Lock()  # a process has one random generator, so a worker's threads run one call at a time


def map_on_cluster[T](
    context: RunContext, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], labels: Sequence[str] = ()
) -> Iterator[T]:
    """Yield `function(context, *call)` for each call, in order. `labels` name the calls' task runs in Prefect.

    Dask repeats a call whose worker dies, so `function` must be pure.
    """
    name = function.__name__.strip("_")
    labels = labels or [f"{name} {number} of {len(calls)}" for number in range(1, len(calls) + 1)]
    if context.cluster is None:
        for call, label in zip(calls, labels, strict=True):
            yield run_subtask(name, label, partial(function, context, *call))
        return
    # The device is part of every numeric cache key.
    worker_context = replace(context, requested_device=context.device.type, cluster=None)
    prefect_task = task(name=name, cache_policy=NO_CACHE, persist_result=False, **TRANSIENT_IO)(_run_on_worker)
    with _connect_to_cluster(context.cluster) as client:
        futures: deque[Any] = deque()
        for call, label in zip(calls, labels, strict=True):
            # Other machines cannot reach the private Prefect server.
            runner = prefect_task.with_options(task_run_name=label) if is_run_tracked() else _run_on_worker
            bound_call = partial(_call_detached, worker_context, _get_software_versions(), function, *call)
            futures.append(client.submit(runner, bound_call, pure=False))
        while futures:
            result, steps = _wait_for_result(client, futures.popleft(), context.cluster)
            for step in steps:
                context.record_result(step)
            yield result


def check_cluster(context: RunContext) -> None:
    """Fail before training if the scheduler is unreachable, or if a worker that has joined it is unusable."""
    if context.cluster:
        with _connect_to_cluster(context.cluster) as client:
            client.run(_check_worker, context, _get_software_versions())


def _run_on_worker[T](call: Callable[[], T]) -> T:
    """`call` is a `partial`, because Prefect and Dask would traverse any other argument."""
    with _worker_lock, use_run_environment(), redact_errors(print_original=True):
        return call()


def _call_detached[T](
    context: RunContext, expected_versions: dict[str, str], function: Callable[..., T], *arguments: Any
) -> tuple[T, list[StageRecord]]:
    """Return the result, and the steps that the caller must add to the run record."""
    _check_worker(context, expected_versions)
    with protect_copies(context.root), detach_run_record(context.run_id) as record:
        return function(context, *arguments), record.stages


def _get_software_versions() -> dict[str, str]:
    return {"recpipe": hashing.hash_source(), **hashing.get_library_versions()}


def _check_worker(context: RunContext, expected_versions: dict[str, str]) -> None:
    # A worker that outlives an upgrade would import new modules beside the old ones, so the files are hashed again.
    loaded_versions = _get_software_versions()
    for versions in (loaded_versions, loaded_versions | {"recpipe": hashing.hash_source.__wrapped__()}):
        if names := [
            name for name in expected_versions | versions if expected_versions.get(name) != versions.get(name)
        ]:
            raise UsageError(
                f"A Dask worker has another version of {', '.join(names)}. Install the same on every machine, and "
                "restart the workers."
            )
    if load_run(context.workspace, context.run_id) is None:
        raise UsageError(
            f"A Dask worker does not see the workspace {context.root}. Keep it on S3, or on a disk that every machine "
            "has at that path."
        )


@contextmanager
def _connect_to_cluster(cluster: DaskClusterConfig) -> Iterator[Any]:
    from prefect_dask.client import PrefectDaskClient  # an optional dependency

    try:
        client = PrefectDaskClient(cluster.address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(
            f"Cannot reach the Dask scheduler at {cluster.address} ({error}). Start it, or unset worker.dask to "
            "work on this machine."
        ) from None
    try:
        with client:
            yield client
    except RecpipeError:
        raise
    except Exception as error:
        traceback.print_exception(error)
        raise RecpipeError(
            f"Work on the Dask cluster at {cluster.address} failed: {describe_error(error)} Check that its scheduler "
            "and workers are running, with this version of recpipe and enough memory. Then run again."
        ) from None


def _wait_for_result(client: Any, future: Any, cluster: DaskClusterConfig) -> Any:
    """Raise if the cluster has no worker for `cluster.timeout_seconds`. Dask itself would wait indefinitely."""
    last_worker_time = time.monotonic()
    while not future.done():
        time.sleep(_POLL_INTERVAL_SECONDS)
        if (elapsed_seconds := time.monotonic() - last_worker_time) > 1 and client.nthreads():
            last_worker_time = time.monotonic()
        elif elapsed_seconds > max(cluster.timeout_seconds, 1):
            raise RecpipeError(
                f"The Dask cluster at {cluster.address} has had no worker for {cluster.timeout_seconds:g} s. "
                f"Start one with `dask worker {cluster.address}`, then run again."
            )
    return future.result()
