"""Connects flows to the user's Prefect server, or else to the private one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prefect import get_client
from prefect.settings import temporary_settings

from recpipe.base.errors import UsageError
from recpipe.base.process import use_run_environment
from recpipe.engine.log_routing import route_logs
from recpipe.engine.startup import PrivateServer, start_private_server

_is_server_private = ContextVar("is_server_private", default=False)


def is_run_tracked() -> bool:
    """Return False on the private server, where nobody could read task runs, logs, artifacts or events."""
    return not _is_server_private.get()


@contextmanager
def connect_to_server() -> Iterator[None]:
    """Point Prefect at a server for the block, and route Prefect's logs and recpipe's."""
    server = start_private_server()
    with use_run_environment(), _use_server(server), _is_server_private.set(server is not None), route_logs():
        yield


@contextmanager
def _use_server(server: PrivateServer | None) -> Iterator[None]:
    if server:
        server.wait_until_ready()
        os.environ["no_proxy"] = f"{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')},127.0.0.1".strip(",")
        with temporary_settings(
            {"api.url": server.url, "api.auth_string": server.password, "logging.to_api.enabled": False}
        ):
            yield
        return
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise UsageError(
                f"Cannot reach the Prefect server at {client.api_url} ({error}). "
                "Start it, or unset PREFECT_API_URL to run without one."
            )
    yield
