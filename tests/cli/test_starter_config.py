import json
import re

import pytest
from typer.testing import CliRunner

from recpipe.base.errors import UsageError
from recpipe.cli.main import app
from recpipe.config.load import load_settings, parse_assignments
from recpipe.sources.events import read_events
from tests.input_fixtures import find_files, open_files

HEADER = "Customer ID,SKU,stars,qty,action,date,odd\u2028seed: 1\n"
LOG = HEADER + "1,a,4,1,View,2024-01-31,x\n2,b,5,-1,buy: now,2024-02-01,y\n"


@pytest.fixture
def run_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["init", *arguments])


def test_the_config_reads_the_log_from_anywhere_and_its_suggestions_are_valid(run_init, write_file, tmp_path):
    log = write_file(LOG, "data/log.csv")
    (config := tmp_path / "conf" / "shop.yaml").parent.mkdir()
    result = run_init("data", "--output", "conf/shop.yaml", "--set", "export.k=7", "--json")
    assert json.loads(result.stdout)["columns"]["user"] == "Customer ID"
    settings = load_settings(config)
    assert (settings.input.columns.weight, settings.export.k, settings.seed) == ("qty", 7, 0)
    assert [path.resolve() for path in find_files(settings.input.interactions)] == [log]

    config.write_text(re.sub(r"(?m)^  # ", "  ", config.read_text()))
    settings = load_settings(config)
    assert settings.input.event_weights == {"view": 1, "buy: now": 1}
    assert settings.validation.rating_scale == (4, 5)
    assert read_events(open_files(log), settings.input)[0].height == 2


def test_an_ambiguous_log_needs_its_setting_which_the_config_then_keeps(run_init, write_file, tmp_path):
    write_file("1,2,0.37\n")
    rejected = run_init("log.csv")
    assert (rejected.exit_code, list(tmp_path.glob("*.yaml"))) == (2, [])
    assert run_init("log.csv", "--set", re.findall(r"--set (\S+)", rejected.stderr)[1]).exit_code == 0
    assert load_settings(tmp_path / "recpipe.yaml").input.columns.weight == 3


def test_an_existing_config_is_never_overwritten(run_init, write_file):
    write_file(LOG)
    config = write_file("seed: 5\n", "recpipe.yaml")
    assert run_init("log.csv").exit_code == 2
    assert config.read_text() == "seed: 5\n"


def test_assignments_preserve_literal_text():
    overrides = parse_assignments(["input.event_weights.Page.View=0.5", "export.block=[007, 10:30]"])
    assert overrides["export.block"] == ["007", "10:30"]
    del overrides["export.block"]
    assert load_settings(None, overrides).input.event_weights == {"page.view": 0.5}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"validate.checks.volumes.severity": "warn"}, "no check 'volumes'"),
        ({"validate.checks.volume": "warn"}, "takes a severity and a threshold"),
        ({"validate.expectations": "gone.json"}, "cannot read the suite gone.json"),
        ({"model": {"name": "blend", "members": [{"name": "ease", "dim": 3}]}}, r"no setting model\.members\.0\.dim"),
    ],
)
def test_invalid_setting_error_names_the_setting(overrides, message):
    with pytest.raises(UsageError, match=message):
        load_settings(None, overrides)


def test_suggestions_ignore_malformed_rows(run_init, write_file, tmp_path):
    rows = [f"u{row},i{row},{1 + row % 5},1700000000" for row in range(50)]
    write_file("\n".join(["user,item,rating,timestamp", *rows, "u,i,55,1700000000", "u,i,3,0", ""]))
    assert run_init("log.csv", "--output", "shop.yaml").exit_code == 0
    config = (tmp_path / "shop.yaml").read_text()
    assert "rating_scale: [1.0, 5.0]" in config and "from 2023-11-14" in config
