"""`recpipe.compare`: one run for each model, stopped after evaluation. The runs share a split and a cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from recpipe.api.leaderboard import build_leaderboard, open_stage_artifact
from recpipe.api.runs import PathLike, resolve_settings, run, run_preflight_checks, start_engine
from recpipe.api.variants import SettingsTree, resolve_variants
from recpipe.base.errors import UsageError
from recpipe.base.process import use_run_environment
from recpipe.base.progress import log_progress
from recpipe.config.load import load_settings, load_settings_tree
from recpipe.data.drift.settings import CHECKS
from recpipe.report.leaderboard import render_leaderboard
from recpipe.schemas.stage_results import SplitResult
from recpipe.store.pages import write_page
from recpipe.store.runs.records import RunRecord, generate_run_id
from recpipe.store.workspace import Workspace

MAX_FOLDS = 20


@dataclass(frozen=True)
class Comparison:
    metric: str
    rows: list[dict[str, Any]]  # best first
    notes: list[str]  # the splits, a legend and the runs' warnings
    page: str

    def format_table(self) -> tuple[list[str], list[list[Any]]]:
        """Return the header and rows that the terminal and the page show."""
        secondary_metrics = list(self.rows[0]["metrics"])
        header = ["model", self.metric, "95% interval", "against the best", "paired 95% interval", *secondary_metrics]
        return [*header, "fit time", "peak memory"], [
            [
                row["model"],
                row["value"],
                "{low:.4f} to {high:.4f}".format(**row),
                f"{row['difference']:+.4f}, {'worse' if row['clearly_behind'] else 'level'}" if index else "best",
                "{difference_low:+.4f} to {difference_high:+.4f}".format(**row) if index else None,
                *(row["metrics"].get(name) for name in secondary_metrics),
                None if row["seconds"] is None else f"{row['seconds']:.1f} s",
                None if row["peak_bytes"] is None else f"{row['peak_bytes'] / 2**30:.2f} GiB",
            ]
            for index, row in enumerate(self.rows)
        ]

    def to_frame(self) -> pl.DataFrame:
        """Return `rows` with `value` named after the metric, and a column for each secondary metric."""
        rows = [{key: value for key, value in row.items() if key != "metrics"} | row["metrics"] for row in self.rows]
        return pl.DataFrame(rows).rename({"value": self.metric})


@use_run_environment()
def compare(
    interactions: Any = None,
    *,
    models: Sequence[str] = (),
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    workspace: PathLike = "workspace",
    folds: int = 1,
) -> Comparison:
    """Evaluate models and presets on the same test rows, and on `folds - 1` earlier time windows.

    `variants` adds labelled entries with their own settings: `{"wide": {"model.name": "gde", "model.dim": 256}}`.
    A model setting in `settings`, such as `model.dim`, applies to each model that has it.
    """
    if not 1 <= folds <= MAX_FOLDS:
        raise UsageError(f"--folds is {folds}; give a number from 1 to {MAX_FOLDS}.")
    split_overrides = {"split.method": "time"} if folds > 1 else {}
    shared_tree = load_settings_tree(Path(config) if config else None, settings or {}, split_overrides)
    trees = resolve_variants(models, variants or {}, shared_tree)
    store = Workspace.from_path(workspace)
    records: dict[str, list[RunRecord]] = {label: [] for label in trees}
    fold_options: dict[str, Any] = {}
    split_summaries = []
    for fold in range(1, folds + 1):
        _evaluate_on_cluster(interactions, list(trees.values()), store, **fold_options)
        for label, tree in trees.items():
            log_progress(f"Measuring {label}" + f", fold {fold} of {folds}" * (folds > 1))
            tags = [] if label in models else [label]
            record = run(interactions, settings=tree, workspace=workspace, until="evaluate", tags=tags, **fold_options)
            records[label].append(record)
        split = open_stage_artifact(record, "split").get_result(SplitResult)
        split_summaries.append(split.summary)
        if split.cutoffs:
            # The full log has passed the drift checks. Truncation alone would make it fail some of them.
            fold_options = {
                "as_of": (datetime.fromisoformat(split.cutoffs["test"]) - timedelta(microseconds=1)).isoformat(),
                "accept": (*CHECKS,),
            }

    page = f"compare-{generate_run_id()}.html"
    metric, rows = build_leaderboard(store, records)
    legend = "Metrics are on the test rows. Level means that the paired interval includes 0."
    warnings = dict.fromkeys(warning for runs in records.values() for warning in runs[-1].warnings)
    result = Comparison(metric, rows, [*split_summaries, legend, *warnings], str(store.root / page))
    estimates = {row["model"]: (row["value"], row["low"], row["high"]) for row in rows}
    html = render_leaderboard("Models compared", result.notes, *result.format_table(), metric, estimates)
    write_page(store, page, html)
    return result


def _evaluate_on_cluster(interactions: Any, trees: list[SettingsTree], store: Workspace, **options: Any) -> None:
    """Fill the cache from a Dask cluster, if `worker.dask` is set and `worker.pool` is not."""
    worker = load_settings(None, trees[0]).worker
    if not worker.dask or worker.pool:
        return
    with resolve_settings(interactions, None, None, trees[0]) as first_settings:
        all_settings = [load_settings(None, tree).model_copy(update={"input": first_settings.input}) for tree in trees]
        for settings in all_settings:
            run_preflight_checks(settings)
        store.create_layout()
        with start_engine(store, "evaluate"):
            from recpipe.flows import compare, lifecycle  # Prefect is imported while its server starts

            context = lifecycle.create_context(store, first_settings, until="evaluate", **options)
            compare.evaluate_models_on_cluster(context, all_settings)
