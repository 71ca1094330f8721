import os
import secrets

import pytest

from recpipe.store.s3.client import open_filesystem
from recpipe.store.s3.path import S3Path
from tests.pipeline.remote.servers import HOST, KEY, SECRET, WEED, Dask, Seaweed


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """The server, and the variables that point a client at it and at nothing else."""
    if not WEED:
        pytest.skip("SeaweedFS is missing; `make seaweedfs` fetches it")
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        server.wait_until_ready()
        yield {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{server.port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": HOST,
        }


@pytest.fixture
def bucket(seaweed, monkeypatch, tmp_path):
    """An empty prefix on S3, with an awkward name."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in (seaweed | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    with open_filesystem("the bucket") as s3:
        s3.makedirs("shop", exist_ok=True)
    return S3Path("shop", f"team [{secrets.token_hex(4)}] é")


@pytest.fixture
def dask(tmp_path):
    (tmp_path / "dask").mkdir()
    with Dask(tmp_path / "dask") as cluster:
        yield cluster
