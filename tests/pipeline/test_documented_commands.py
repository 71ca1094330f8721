"""Runs the commands in the `sh` blocks of the README and the tutorial, in the order of each page."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import url2pathname

import pytest
import typer
from typer.testing import CliRunner

import recpipe
from recpipe.cli.main import app

ROOT = Path(__file__).parents[2]
INSTALLATION_PROGRAMS = {"make", "pip", "source"}  # covered by CI and the installation tests


def extract_commands(page):
    code_blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    lines = "".join(code_blocks).replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    return [command for command in commands if command and command[0] not in INSTALLATION_PROGRAMS]


def start_and_stop_scheduler(arguments):
    """Send SIGTERM to `recpipe schedule` after its first line, and return that line."""
    with subprocess.Popen([sys.executable, "-m", "recpipe", *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            first_line = process.stderr.readline()
        finally:
            process.terminate()
    assert first_line.startswith("Next run at "), first_line
    assert process.returncode == 0
    return first_line


def run_command(command):
    """Run `command` and assert that it succeeds."""
    match command:
        case ["recpipe", "schedule", *_]:
            output = start_and_stop_scheduler(command[1:])
        case ["recpipe", *arguments]:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, f"{shlex.join(command)}\n{result.output}"
            output = result.output
        case _:
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    print(f"$ {shlex.join(command)}\n{output}")  # `pytest -s` shows the text for the page's output blocks


def run_page(page, working_directory):
    """Run the commands of `page` in `working_directory`. `report --open` must open an HTML file, in no real browser."""
    opened_urls = []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(working_directory)
        patch.setattr(typer, "launch", opened_urls.append)
        for command in extract_commands(ROOT / page):
            run_command(command)
    [report_url] = opened_urls
    assert "<html" in Path(url2pathname(report_url, require_scheme=True)).read_text()


@pytest.fixture(scope="module")
def tutorial_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tutorial")
    run_page("docs/tutorial/first-release.md", directory)
    return directory


def test_tutorial_commands_publish_two_releases_and_roll_back(tutorial_directory):
    first_release, _ = sorted((tutorial_directory / "workspace/releases").iterdir())
    assert recpipe.load(tutorial_directory / "workspace").run_id == first_release.name


def test_readme_commands_publish_a_release(tutorial_directory, tmp_path):
    # The tutorial has written the same input files as `make demo`.
    shutil.copytree(tutorial_directory / "demo-workspace/shop", tmp_path / "demo-workspace/shop")

    run_page("README.md", tmp_path)

    assert recpipe.load(tmp_path / "workspace").recommend("C0001", k=5)["source"].to_list() == ["model"] * 5
