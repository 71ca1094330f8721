"""The commands that manage releases and schedules."""

import json
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recpipe.base.errors import UsageError
from recpipe.cli.common import (
    DEFAULT_WORKSPACE,
    ConfigOption,
    JsonOption,
    WorkspaceOption,
    open_workspace,
    report_errors,
)

if TYPE_CHECKING:
    from recpipe.store.release_history import ActionType
    from recpipe.store.workspace import Workspace

commands = typer.Typer()
_releases = typer.Typer(rich_markup_mode=None)
commands.add_typer(_releases, name="releases")


@_releases.callback(invoke_without_command=True)
def handle_releases(
    context: typer.Context, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False
) -> None:
    """List the releases, with their accuracy on test and on later events."""
    context.obj = workspace, as_json
    if context.invoked_subcommand is None:
        show_releases(context)


@_releases.command("list")
def show_releases(
    context: typer.Context, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False
) -> None:
    """List the releases; the same as no command."""
    from recpipe.cli.tables import print_rows
    from recpipe.store.releases.actions import list_releases

    store, as_json = _merge_options(context, workspace, as_json)
    with report_errors(as_json):
        rows = list_releases(store)
    print(json.dumps(rows, indent=2)) if as_json else print_rows([_summarise_release(row) for row in rows])


@_releases.command("promote")
def promote_release(
    context: typer.Context,
    release: Annotated[str, typer.Argument(metavar="RELEASE", help="As `recpipe releases` lists it.")],
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Publish a held or unpublished release."""
    from recpipe.store.releases import actions

    store, as_json = _merge_options(context, workspace, as_json)
    with report_errors(as_json):
        previous_id = store.history.guess_current()
        actions.promote_release(store, release)
    _send_event(store, "promote", previous_id)
    _print_release_change(store, previous_id, as_json)


@commands.command("rollback")
def roll_back_release(
    release: Annotated[str | None, typer.Argument(metavar="[RELEASE]", help="By default, the one before.")] = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Make an earlier release current again, at once."""
    from recpipe.store.releases import actions

    store = _require_workspace(workspace, as_json)
    with report_errors(as_json):
        previous_id = store.history.get_current()
        actions.roll_back_release(store, release)
    _send_event(store, "rollback", previous_id)
    _print_release_change(store, previous_id, as_json)


@commands.command("prune")
def prune_workspace(
    keep: Annotated[int | None, typer.Option(metavar="N", min=1, help="Overrides retention.releases.")] = None,
    config: ConfigOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the directories to remove, and remove nothing.")
    ] = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Remove old releases, artifacts, run records and copies of S3 objects.

    Without --config, the last scheduled run's retention applies.
    """
    from recpipe.config.load import load_settings
    from recpipe.store.releases import retention
    from recpipe.store.runs.records import list_run_ids
    from recpipe.store.s3.local_copies import clear_copies

    store = _require_workspace(workspace, as_json)
    with report_errors(as_json):
        if not list_run_ids(store):
            raise UsageError(f"{store.root} has no runs, so there is nothing to prune. Check --workspace.")
        retention_settings = load_settings(config).retention if config else retention.get_retention(store)
        removed = retention.prune_workspace(
            store, retention_settings.model_copy(update={"releases": keep or retention_settings.releases}), dry_run
        )
    if removed and not dry_run:
        _refresh_index(store)
    if not dry_run:
        clear_copies()
    locations = [Path(str(path)).relative_to(str(store.root)).as_posix() for path in removed]
    if as_json:
        print(json.dumps({"removed": locations, "dry_run": dry_run}, indent=2))
    else:
        print(*locations, f"{'Would remove' if dry_run else 'Removed'} {len(locations):,} directories.", sep="\n")


@commands.command("schedule")
def schedule_runs(
    config: Annotated[Path, typer.Option(metavar="FILE", help="YAML settings, read anew for each run.")],
    cron: Annotated[str, typer.Option(metavar="EXPRESSION", help="Such as '30 2 * * *' for 02:30 each night.")],
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="Of --cron; by default the machine's.")] = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: Annotated[bool, typer.Option("--json", help="Print each run as a JSON document.")] = False,
) -> None:
    """Run on a schedule, until stopped."""
    from zoneinfo import ZoneInfo

    from tzlocal import get_localzone

    from recpipe.cli.scheduler import run_on_schedule
    from recpipe.config.load import load_settings

    store = _require_workspace(workspace, as_json)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a service manager's stop ends the run too
    with report_errors(as_json), suppress(KeyboardInterrupt):
        try:
            zone = ZoneInfo(timezone) if timezone else get_localzone()
        except KeyError, ValueError, OSError:
            raise UsageError(
                f"{timezone!r} is not a time zone. Give --timezone a name such as UTC or Europe/Paris."
            ) from None
        if not load_settings(config).input.interactions:
            raise UsageError(f"{config} names no log. Set input.interactions there.")
        options = ["--config", str(config.absolute()), "--workspace", str(store.root), *["--json"] * as_json]
        command = [sys.executable, "-P", "-m", "recpipe", "run", "--scheduled", *options]
        run_on_schedule(cron, zone, command, store.root, lambda line: print(line, file=sys.stderr))


def _merge_options(context: typer.Context, workspace: str, as_json: bool) -> tuple[Workspace, bool]:
    """Merge the options before the subcommand with those after it."""
    outer_workspace, outer_json = context.obj
    as_json = as_json or outer_json
    return _require_workspace(outer_workspace if workspace == DEFAULT_WORKSPACE else workspace, as_json), as_json


def _require_workspace(workspace: str, as_json: bool) -> Workspace:
    with report_errors(as_json):
        return open_workspace(workspace)


def _summarise_release(row: dict[str, Any]) -> dict[str, Any]:
    metrics = row["live"] or row["metrics"]
    metric = next((name for name in ("rmse", "recall@20", *metrics) if name in metrics), None)
    return {
        **{key: row[key] for key in ("release", "status", "model")},
        "as of (UTC)": (row["as_of"] or "")[:16].replace("T", " "),
        "metric": metric,
        "on test": row["metrics"].get(metric),
        "since": row["live"].get(metric),
        "failed checks": row["failed"],
    }


def _send_event(workspace: Workspace, action: ActionType, previous_id: str | None) -> None:
    """Tell the user's Prefect server, if there is one, that `action` changed the current release."""
    from recpipe.engine.startup import has_user_server

    if (current_id := workspace.history.get_current()) and current_id != previous_id and has_user_server():
        from recpipe.engine.events import send_release_event

        send_release_event(workspace, action, current_id, previous_id)


def _refresh_index(store: Workspace) -> None:
    from recpipe.report.pages import write_index

    with suppress(OSError):  # the command itself has succeeded
        write_index(store)


def _print_release_change(store: Workspace, previous_id: str | None, as_json: bool) -> None:
    _refresh_index(store)
    current_id = store.history.get_current()
    if as_json:
        print(
            json.dumps(
                {
                    "current": current_id,
                    "previous": previous_id,
                    "release": str(store.root / "releases" / str(current_id)),
                }
            )
        )
    else:
        print(
            f"{current_id} was current already."
            if current_id == previous_id
            else f"{current_id} is now current; {previous_id or 'none'} was."
        )
