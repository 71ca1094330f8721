"""A private Prefect server, for a user who has none. `recpipe.engine.startup` runs it as a child process.

It serves the socket that it inherits and ends when its stdin closes, so it cannot outlive even a killed parent.
"""

import asyncio
import gc
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from recpipe.store.atomic_files import write_atomically

_USED_ROUTER_PREFIXES = ("/flows", "/flow_runs", "/csrf-token", "/events", "/admin")


def main(descriptor: int) -> None:
    gc.disable()  # until it serves: loading makes a million objects and almost no garbage
    home = Path(tempfile.mkdtemp(prefix="recpipe-prefect-"))
    threading.Thread(target=_exit_with_parent, args=(home,), daemon=True).start()
    os.chdir(home)  # away from any prefect.toml or .env
    os.environ["PREFECT_HOME"] = str(home)
    try:
        asyncio.run(_serve_api(socket.socket(fileno=descriptor), home / "prefect.db"))
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _exit_with_parent(home: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


async def _serve_api(listener: socket.socket, database: Path) -> None:
    # Migrating a new database takes longer than all the rest, so an empty, migrated one is cached.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    template = cache / "recpipe" / f"prefect-{version('prefect')}.db"
    is_migrated = _copy_database(template, database)
    os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = str(not is_migrated)

    import uvicorn
    from prefect.server.api import server as api_server

    # FastAPI builds a router's routes when a request first reaches it, so those that a run never calls go last.
    routers = sorted(api_server.API_ROUTERS, key=lambda router: router.prefix not in _USED_ROUTER_PREFIXES)
    vars(api_server)["API_ROUTERS"] = tuple(routers)
    app = api_server.create_app(ephemeral=True)
    async with app.router.lifespan_context(app):
        if not is_migrated:
            with suppress(OSError):  # a read-only home only costs time
                template.parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(template) as staging_path:
                    _copy_database(database, staging_path)
        gc.freeze()
        gc.enable()
        await uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="critical")).serve([listener])


def _copy_database(source: Path, target: Path) -> bool:
    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as source_connection,
            closing(sqlite3.connect(target)) as target_connection,
        ):
            source_connection.execute("SELECT 1 FROM flow_run")
            source_connection.backup(target_connection)
    except sqlite3.Error:
        target.unlink(missing_ok=True)
        return False
    return True


if __name__ == "__main__":
    main(int(sys.argv[1]))
