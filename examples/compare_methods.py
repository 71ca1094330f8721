# %% [markdown]
# # Compare five graph methods on the demo's shop
#
# Run this file with `python compare_methods.py`, or open it as a notebook in VS Code or with Jupytext.
# It writes to `compare-methods/` in the working directory, and a second run reads every stage from the cache.

# %%
from pathlib import Path

import polars as pl

import recpipe
from recpipe.cli.demo_data import write_demo_data

# Enough to finish in under a minute. To compare the methods fully trained, make it empty.
QUICK_SETTINGS = {
    "model.epochs": 2,
    "model.dim": 16,
    "model.temperature": 0.2,
    "model.pairs": 1024,
    "model.candidates": 20,
}

output_directory = Path("compare-methods")
workspace = output_directory / "workspace"
events_path, catalogue_path = write_demo_data(output_directory / "shop")

# %% [markdown]
# `graphkga` and `galore` are presets: a model with the settings of the other stages that its method needs.
# To add a model with its own settings, pass `variants={"wide gde": {"model.name": "gde", "model.dim": 256}}`.

# %%
comparison = recpipe.compare(
    events_path,
    models=["graphkga", "lr-gccf", "galore", "lgcf", "gde"],
    settings={"input.items": str(catalogue_path), **QUICK_SETTINGS},
    workspace=workspace,
)
leaderboard = comparison.to_frame()
print(leaderboard.select("model", comparison.metric, "low", "high", "tail_recall@20", "seconds"))

# %% [markdown]
# Each method was an ordinary run, so the workspace lists it and holds its artifacts.

# %%
runs = recpipe.list_runs(workspace)
print(runs.select("run_id", "model", "method", "recall@20"))

# %% [markdown]
# The data-quality checks, with those that the log did not meet first.

# %%
checks = recpipe.read_artifact("validate", "checks", workspace=workspace)
print(checks.sort("passed", maintain_order=True).select("check", "passed", "blocking", "failed_rows"))

# %% [markdown]
# The largest customer segments that GraphKGA's genetic k-means found.

# %%
graphkga_run_id = runs.filter(method="graphkga")["run_id"][0]
segments = recpipe.read_artifact("cluster", "segments", run=graphkga_run_id, workspace=workspace)
print(segments.filter(pl.col("side") == "user").sort("size", descending=True).head(5))
