import os

import pytest

import recpipe
from recpipe.engine import startup
from tests.support import make_log, make_two_cluster_ratings

QUICK = {
    "model.name": "lr-gccf",
    "model.epochs": 10,
    "model.temperature": 0.2,
    "cluster.generations": 2,
    "cluster.clusters": 2,
}


@pytest.fixture(scope="session", autouse=True)
def without_server():
    """Start the Prefect server that all tests and their subprocesses share. Yield an environment without it."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PREFECT_API_URL", raising=False)
        server = startup.start_private_server()
        server.wait_until_ready()
        patch.setenv("PREFECT_API_URL", server.url)
        patch.setenv("PREFECT_API_AUTH_STRING", server.password)
        yield environment


@pytest.fixture
def log(tmp_path):
    make_log(make_two_cluster_ratings(), rated=True).write_csv(path := tmp_path / "log.csv")
    return path


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "work [space]"


@pytest.fixture
def run(log, workspace):
    """`recpipe.run`, with the `QUICK` settings unless `model` is given."""

    def run_pipeline(settings=None, interactions=log, **options):
        base_settings = {} if "model" in options else QUICK
        return recpipe.run(
            interactions, settings=base_settings | (settings or {}), **{"workspace": workspace} | options
        )

    return run_pipeline
