"""`has_user_server` agrees with Prefect's own settings, and imports Prefect only if a server may be configured."""

import os
import subprocess
import sys

import pytest

URL = "http://127.0.0.1:4200/api"  # never contacted
PROFILES = f'[profiles.ephemeral]\n[profiles.team]\nPREFECT_API_URL = "{URL}"'
SCRIPT = "import sys; from recpipe.engine import startup; print(startup.has_user_server(), 'prefect' in sys.modules)"


@pytest.mark.parametrize(
    ("file_name", "text", "expected"),
    [
        ("profiles.toml", f'active = "ephemeral"\n{PROFILES}', "False False"),
        ("profiles.toml", f'active = "team"\n{PROFILES}', "True True"),
        ("prefect.toml", f'api.url = "{URL}"', "True True"),
    ],
)
def test_server_is_detected_in_settings_files(file_name, text, expected, tmp_path):
    (tmp_path / file_name).write_text(text)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= {"PREFECT_HOME": str(tmp_path)}
    assert (
        subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True).strip()
        == expected
    )
