"""The Prefect events that report changes to a workspace's releases."""

import re
from typing import Any

from prefect.events import emit_event
from prefect.events.worker import EventsWorker

from recpipe.base.errors import RecpipeError
from recpipe.base.run_warnings import logger
from recpipe.engine.connection import connect_to_server, is_run_tracked
from recpipe.store import hashing
from recpipe.store.release_history import ActionType
from recpipe.store.workspace import Workspace

_EVENT_NAMES: dict[ActionType, str] = {
    "publish": "recpipe.release.published",
    "hold": "recpipe.release.held",
    "promote": "recpipe.release.promoted",
    "rollback": "recpipe.release.rolled-back",
}
_FLUSH_TIMEOUT_SECONDS = 10


def get_workspace_slug(workspace: Workspace) -> str:
    """Return the directory's name in the alphabet of Prefect's keys, and a hash of its path, since names recur."""
    words = re.findall("[a-z0-9]+", workspace.root.name.lower())
    return "-".join([*words, hashing.hash_json(str(workspace.root))[:6]])


def emit_release_event(
    workspace: Workspace, action: ActionType, release: str, previous: str | None, **details: Any
) -> None:
    """`previous` is the release that was current before `action`."""
    if is_run_tracked():
        resource = {
            "prefect.resource.id": f"recpipe.workspace.{get_workspace_slug(workspace)}",
            "prefect.resource.name": workspace.root.name,
        }
        payload = {"workspace": str(workspace.root), "release": release, "previous": previous, **details}
        emit_event(_EVENT_NAMES[action], resource, payload=payload)


def send_release_event(workspace: Workspace, action: ActionType, release: str, previous: str | None) -> None:
    """Emit an event from outside a flow. The change is already made, so an unreachable server only logs a warning."""
    try:
        with connect_to_server():
            emit_release_event(workspace, action, release, previous)
            EventsWorker.drain_all(timeout=_FLUSH_TIMEOUT_SECONDS)
    except RecpipeError as error:
        logger.warning("Could not send the event %s: %s", _EVENT_NAMES[action], error)
