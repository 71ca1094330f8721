"""Determines whether the user has a Prefect server, and otherwise starts a private one. Imports Prefect on demand."""

import logging
import os
import secrets
import socket
import subprocess
import sys
import tomllib
from contextlib import closing, suppress
from functools import cache
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from importlib import import_module
from pathlib import Path
from types import ModuleType

from recpipe.base.errors import RecpipeError
from recpipe.base.process import TELEMETRY_OPT_OUT, preserve_logging, use_run_environment

_HOST = "127.0.0.1"
_START_TIMEOUT_SECONDS = 300
_API_URL = "PREFECT_API_URL"
# The files of the working directory that Prefect reads settings from, and text without which they set no API URL.
_SETTINGS_FILE_MARKERS = {".env": _API_URL, "prefect.toml": "url", "pyproject.toml": "tool.prefect"}
# A private server has no UI, and recording its history would take a core from the run.
_PRIVATE_SERVER_SETTINGS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
}


class PrivateServer:
    """A Prefect server on loopback that exits with this process."""

    def __init__(self) -> None:
        self.password = f"recpipe:{secrets.token_hex(16)}"  # other users of the machine can reach loopback too
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        environment |= TELEMETRY_OPT_OUT | _PRIVATE_SERVER_SETTINGS | {"PREFECT_SERVER_API_AUTH_STRING": self.password}
        # Bound here, so that the port is known at once and early requests wait in the socket's backlog.
        with socket.create_server((_HOST, 0)) as listener:
            self.port = listener.getsockname()[1]
            self.url = f"http://{_HOST}:{self.port}/api"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "recpipe.engine.server", str(listener.fileno())],
                pass_fds=[listener.fileno()],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # after Ctrl-C, the run still needs the server to record its state
            )

    def wait_until_ready(self) -> None:
        try:
            with closing(HTTPConnection(_HOST, self.port, timeout=_START_TIMEOUT_SECONDS)) as connection:
                connection.request("GET", "/api/health")
                if (status := connection.getresponse().status) != HTTPStatus.OK:
                    raise HTTPException(f"HTTP status {status}")
        except (OSError, HTTPException) as error:
            raise RecpipeError(
                f"The private Prefect server did not start ({error}). Check that the temporary directory is writable, "
                "or start a server with `prefect server start` and set PREFECT_API_URL."
            ) from None


def start_private_server() -> PrivateServer | None:
    """Return this process's private server, or None if the user has a server.

    Call it before other slow imports, so that the server starts while they load.
    """
    server = None if has_user_server() else _create_private_server()
    _import_prefect()
    return server


def has_user_server() -> bool:
    """Return whether Prefect has an API URL, or the caller is a flow or a task."""
    if not ("prefect" in sys.modules or _may_have_api_url()):
        return False
    prefect = _import_prefect()
    is_inside_run = prefect.context.FlowRunContext.get() or prefect.context.TaskRunContext.get()
    return bool(is_inside_run or prefect.settings.get_current_settings().api.url)


def _may_have_api_url() -> bool:
    """Look at the sources of Prefect's settings without importing it, which takes over a second."""
    if os.environ.get(_API_URL):
        return True
    for name, marker in _SETTINGS_FILE_MARKERS.items():
        with suppress(OSError):
            if marker in Path(name).read_text(encoding="utf-8", errors="replace"):
                return True
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect")
    document = {}
    with suppress(OSError, RuntimeError, ValueError):
        profiles_path = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml").expanduser()
        document = tomllib.loads(profiles_path.read_text(encoding="utf-8"))
    profile_name = os.environ.get("PREFECT_PROFILE") or document.get("active") or "ephemeral"
    return profile_name != "ephemeral" or _API_URL in document.get("profiles", {}).get(profile_name, {})


_create_private_server = cache(PrivateServer)


@cache
def _import_prefect() -> ModuleType:
    with use_run_environment(), preserve_logging() as console_handlers:
        import_module("prefect.main")  # configures logging
    for handler in console_handlers:  # the caller's own flows still need their console output
        logging.getLogger("prefect").addHandler(handler)
    return sys.modules["prefect"]
