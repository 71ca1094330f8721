import pytest

from recpipe.release.notifications import WEBHOOK_URL_VARIABLE
from tests.input_fixtures import read_log, read_table, write_file  # noqa: F401
from tests.webhook_server import serve_webhook


@pytest.fixture(scope="session", autouse=True)
def _no_real_webhook():
    """Tests fail runs on purpose, and must not notify a real webhook that the environment names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(WEBHOOK_URL_VARIABLE, raising=False)
        yield


@pytest.fixture
def webhook(monkeypatch):
    with serve_webhook() as server:
        monkeypatch.setenv(WEBHOOK_URL_VARIABLE, server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture(params=["host", "accelerator"])
def branch(request, monkeypatch):
    """Select the host or the accelerator code path. The latter uses only torch operations, so it also runs on a CPU."""
    monkeypatch.setattr("recpipe.kernels.device.is_on_accelerator", lambda tensor: request.param == "accelerator")
