"""One workspace with several runs, on a log whose ids, titles and column names contain markup."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import recpipe
from recpipe.cli.main import app
from tests.support import make_log, make_two_cluster_ratings

MARKUP_TEXT = """<script>alert(1)</script> "q" 'q' {{7*7}} [red]x[/red] :smile: שלום"""


def read_table(record, stage, name):
    return pl.read_parquet(f"{record.artifacts[stage]}/{name}.parquet")


@pytest.fixture(scope="package")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    log = make_log(make_two_cluster_ratings(users=300), rated=True).with_columns(pl.col("user", "item") + MARKUP_TEXT)
    log = log.with_columns(timestamp=1_700_000_000 + pl.Series(np.random.default_rng(0).integers(0, 10**6, log.height)))
    log = pl.concat([log, log.head(4).with_columns(rating=99.0)])
    catalogue = log.select(pl.col("item").unique().sort()).with_columns(
        title=f"</td><img src=x>{MARKUP_TEXT}\u202e\x1b[2J No. " + pl.col("item").str.slice(1, 3),
        category=pl.int_range(pl.len()).mod(3).cast(pl.String),
    )
    catalogue.write_parquet(directory / "items.parquet")
    log.rename({"user": f"who {MARKUP_TEXT}"}).write_parquet(directory / "log.parquet")
    shared_settings = {
        "input": {"items": str(directory / "items.parquet"), "columns": {"user": f"who {MARKUP_TEXT}"}},
        "cluster": {"generations": 3, "clusters": 3},
        "split.method": "random",
        "graph": {"half_life_days": "none", "weighting": "binary"},
    }

    def run_model(model, settings):
        try:
            return recpipe.run(
                directory / "log.parquet", model=model, settings=shared_settings | settings, workspace=directory / "w"
            )
        except recpipe.RecpipeError as error:
            return error.run

    rules = {"export.block": [f"i001{MARKUP_TEXT}"], "export.max_per_category": 7}
    trained = run_model("gde", {"model": {"epochs": 6, "loss": "softmax", "temperature": 0.2, "rank": 4}})
    exact = run_model("ease", rules)
    held = run_model("lightgcn", {"model": {"epochs": 1, "layers": 0, "init": "random", "temperature": 0.2}})
    failed = run_model("ease", {"validate.max_rejected_share": 0})
    repeated = run_model("ease", rules)
    records = {"trained": trained, "exact": exact, "held": held, "failed": failed, "repeated": repeated}
    assert [record.status for record in records.values()] == ["published", "published", "held", "failed", "published"]
    return SimpleNamespace(
        **records,
        workspace=directory / "w",
        log=log,
        catalogue=catalogue,
        markup_text=MARKUP_TEXT,
        read_table=read_table,
    )


@pytest.fixture
def workspace_copy(runs, tmp_path):
    """A copy of the workspace that a test may modify."""
    return shutil.copytree(runs.workspace, tmp_path / "copy")


@pytest.fixture
def invoke_cli(runs):
    def invoke_cli(*arguments, workspace=runs.workspace, exit_code=0):
        result = CliRunner().invoke(app, [*arguments, "--workspace", str(workspace)], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke_cli
