"""`recpipe.run`, and the preparation that it shares with `compare` and `tune`.

Prefect, polars and torch are imported on demand, because an unchanged rerun needs none of them.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

from recpipe.base.errors import RecpipeError, UsageError, require_extra
from recpipe.base.process import use_run_environment
from recpipe.base.progress import track_progress
from recpipe.base.settings import suggest_choice
from recpipe.base.stages import STAGES
from recpipe.config.load import load_settings
from recpipe.config.settings import Settings
from recpipe.engine.startup import has_user_server, start_private_server
from recpipe.release.notifications import notify_on_error, notify_outcome
from recpipe.report.pages import report_run
from recpipe.sources.protocol import list_fingerprints
from recpipe.sources.registry import open_inputs
from recpipe.store import hashing
from recpipe.store.redaction import restore_errors
from recpipe.store.runs.records import (
    RunRecord,
    edit_run_record,
    generate_run_id,
    list_run_ids,
    load_final_record,
    load_run,
)
from recpipe.store.runs.replay import find_replay, save_replay
from recpipe.store.s3.local_copies import clear_copies, protect_copies
from recpipe.store.workspace import Workspace

PathLike = str | os.PathLike[str]


class _RunOptions(TypedDict):
    """The fields of `RunContext` that the caller sets."""

    until: str | None
    force: tuple[str, ...]
    publish: bool
    as_of: str | None
    scheduled: bool
    accept: tuple[str, ...]
    tags: tuple[str, ...]


@use_run_environment()
def run(
    interactions: Any = None,
    *,
    items: Any = None,
    config: PathLike | None = None,
    model: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workspace: PathLike = "workspace",
    until: str | None = None,
    force: str | Sequence[str] = (),
    publish: bool = True,
    as_of: str | date | None = None,
    scheduled: bool = False,
    accept: str | Sequence[str] = (),
    tags: str | Sequence[str] = (),
) -> RunRecord:
    """Run the pipeline on files, directories or globs, local or on S3, or on a polars, pandas or Arrow table.

    `items` is the catalogue, as a path or a table. `tags` label the run, in its record and in Prefect.
    `settings` overrides the `config` file, with nested or dotted keys: `{"export.k": 20}`.
    A failure that you can act on raises a `RecpipeError`, and leaves the current release unchanged.
    A release that the gate holds raises nothing: the record's `status` is then `held`.
    Inside a Prefect flow, the run is a subflow that depends on the tasks that returned its inputs.
    """
    options = _RunOptions(
        until=None if until == "export" else until,
        force=_to_distinct_names(force),
        publish=publish and not until,
        as_of=as_of.isoformat() if isinstance(as_of, date) else as_of,
        scheduled=scheduled,
        accept=_to_distinct_names(accept),
        tags=_to_distinct_names(tags),
    )
    store = Workspace.from_path(workspace)
    try:
        with notify_on_error(store.root), resolve_settings(interactions, config, model, settings, items) as resolved:
            _check_stage_names([until, *options["force"]])
            record = _replay_or_execute(store, resolved, options, [interactions, items, config, settings])
    finally:
        if scheduled:  # the rest of pruning happens inside the flow, where the copies are still in use
            clear_copies()
    notify_outcome(store.root, record)
    return record


def _to_distinct_names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _check_stage_names(names: Sequence[str | None]) -> None:
    for name in names:
        if name is not None and name not in STAGES:
            raise UsageError(f"There is no stage {name!r}. {suggest_choice(name, list(STAGES))}")


def _replay_or_execute(store: Workspace, settings: Settings, options: _RunOptions, inputs: list[object]) -> RunRecord:
    """`inputs` are the caller's own arguments, from which Prefect finds the upstream tasks."""
    run_id, fingerprint = generate_run_id(), _compute_fingerprint(settings, options)
    is_damaged = store.history.is_damaged()  # a run that restores current.json is no replay, and is never replayed
    may_replay = not (options["force"] or options["scheduled"] or is_damaged)
    replay = find_replay(store, fingerprint, run_id, options["tags"]) if may_replay else None
    if replay and not has_user_server():
        save_replay(store, replay)
        report_run(store, run_id)
        return load_final_record(store, run_id)

    if not replay:
        run_preflight_checks(settings)
        store.create_layout()
    try:
        with start_engine(store, STAGES[0] if replay else options["until"], options["scheduled"]):
            from recpipe.flows import lifecycle, pipeline, replays

            context = lifecycle.create_context(store, settings, run_id, **options)
            if replay:
                return replays.replay_pipeline.add_upstream(*inputs)(context, settings, replay)
            record = pipeline.pipeline.add_upstream(*inputs)(context, settings)
    except Exception as error:
        ended = load_run(store, run_id)
        if ended and ended.status in ("published", "held"):  # Prefect's server failed after the outcome was final
            return ended.with_absolute_paths(store)
        error.run = ended and ended.with_absolute_paths(store)  # type: ignore[attr-defined]
        raise
    # The release may be current by now, so nothing may fail; without a fingerprint, a rerun only takes longer.
    with suppress(OSError, RecpipeError), edit_run_record(store, run_id) as stored_record:
        # The fingerprints differ if the input changed during the run.
        if not is_damaged and fingerprint == _compute_fingerprint(settings, options):
            record.fingerprint = stored_record.fingerprint = fingerprint
    return record


def is_table(source: Any) -> bool:
    return not isinstance(source, str | os.PathLike | list | tuple | None)


@contextmanager
def resolve_settings(
    interactions: Any, config: PathLike | None, model: str | None, settings: Mapping[str, Any] | None, items: Any = None
) -> Iterator[Settings]:
    """Yield the validated settings. Stages read paths, so each table is written to a file that lasts for the block."""
    with ExitStack() as stack:

        def get_path(source: Any, file_name: str) -> Any:
            if not is_table(source):
                return source
            from recpipe.sources.memory import TableSource

            path = Path(stack.enter_context(TemporaryDirectory(prefix="recpipe-")), file_name)
            TableSource(source).write_parquet(path)
            return str(path)

        arguments = {
            "model.name": model,
            "input.interactions": get_path(interactions, "table.parquet"),
            "input.items": get_path(os.fspath(items) if isinstance(items, os.PathLike) else items, "items.parquet"),
        }
        overrides = {key: value for key, value in arguments.items() if value is not None}
        resolved = load_settings(Path(config) if config else None, settings or {}, overrides)
        with protect_copies(*resolved.input.interactions, resolved.input.items):
            yield resolved


def _compute_fingerprint(settings: Settings, options: _RunOptions) -> str:
    """Hash all that determines a run's result. Inputs count by content, since a table's path changes every time."""
    content = [source and list_fingerprints(source) for source in open_inputs(settings.input)]
    document = settings.model_dump(mode="json", exclude={"input": {"interactions", "items"}})
    result_options = [options["until"], options["publish"], options["as_of"], options["accept"]]
    machine = [hashing.hash_source(), hashing.get_library_versions(), os.environ.get("CUDA_VISIBLE_DEVICES")]
    return hashing.hash_json([document, content, result_options, machine])


def run_preflight_checks(settings: Settings) -> None:
    """Reject unreadable input, a missing extra or a missing device before the engine starts."""
    from recpipe.sources.events import check_readable

    if config_paths := [path for path in settings.input.interactions if path.endswith((".yaml", ".yml"))]:
        raise UsageError(f"{config_paths[0]} looks like settings rather than a log. Give it with --config.")
    if settings.worker.dask:
        require_extra("dask", "prefect_dask", "worker.dask")
    roles = check_readable(open_inputs(settings.input), settings.input)
    settings.resolve_task(has_ratings="rating" in roles)
    if settings.device == "cuda" and not settings.worker.pool:
        from recpipe.kernels.runtime import choose_device

        choose_device(settings.device)


@contextmanager
def start_engine(store: Workspace, until: str | None = None, scheduled: bool = False) -> Iterator[None]:
    """Connect to Prefect for the block. The libraries that the run will need load while a private server starts."""
    with track_progress("starting"):
        start_private_server()
        import_module("recpipe.flows.pipeline")
        stages = STAGES[: STAGES.index(until) + 1] if until else STAGES
        if "validate" in stages and (scheduled or not list_run_ids(store)):  # otherwise validate may be cached
            import_module("recpipe.schemas.suite_runner")
        if "graph" in stages:
            import_module("torch")
    from recpipe.engine.connection import connect_to_server

    with connect_to_server(), restore_errors():
        yield
