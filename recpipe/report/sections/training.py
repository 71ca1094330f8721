"""Training: candidates, learning curves, imputation and augmentation. Charts depend on tables, not on models."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from recpipe.report import charts
from recpipe.report.blocks import Block, Table
from recpipe.report.run_artifacts import ITEM_COLUMNS, RunArtifacts
from recpipe.report.run_summary import build_search_rows
from recpipe.report.text import format_setting
from recpipe.schemas.stage_results import AugmentResult, TrainResult
from recpipe.store.artifact import Artifact

_PREVIEW_ROW_COUNT = 5
_MAX_TRIALS = 6  # as many as there are colours


def build_training_blocks(run: RunArtifacts) -> Iterator[Block | None]:
    record = run.record
    if record.search:
        caption = f"Selected {record.search['winner']}: {record.search['reason']}"
        yield Table("Candidates", *build_search_rows(record), caption, wide=True)
    if hyperparameter_rows := [
        (name.replace("_", " "), format_setting(value)) for name, value in record.choices.items() if value is not None
    ]:
        yield Table("Chosen on the valid rows", [], hyperparameter_rows)

    # The served model, then the models and spectra that it is built on.
    lineage = [(step.name, run.open_location(step.artifact)) for step in run.list_lineage(run.find_step("train"))]
    models = [artifact for name, artifact in lineage if artifact and name == "train" and artifact.has_table("history")]
    charted_rows: set[tuple[object, ...]] = set()
    for artifact in models:
        history = artifact.read_table("history")
        is_charted = charted_rows.issuperset(history.rows())  # a second stage continues its first stage's history
        charted_rows.update(history.rows())
        model_blocks = _build_model_blocks(artifact, history.clear() if is_charted else history)
        title_prefix = "" if artifact is models[0] else f"{artifact.get_result(TrainResult).model}: "
        yield from (replace(block, title=title_prefix + block.title) for block in model_blocks if block)
    yield next(
        (_draw_spectrum_chart(artifact) for _, artifact in lineage if artifact and artifact.has_table("eigenvalues")),
        None,
    )
    yield from _build_imputation_blocks(run)
    yield from _build_augmentation_blocks(run)
    if (fitness := run.read_table("cluster", "history")) is not None and fitness["generation"].n_unique() > 1:
        start = pl.col("mean_sse").first().over("side")
        shares = fitness.with_columns(pl.col("best_sse", "mean_sse") / start * 100)
        series = {
            f"{side}s, {kind}": points
            for kind in ("best", "mean")
            for side, points in _group_series(shares, "side", "generation", f"{kind}_sse").items()
        }
        caption = (
            "Squared distance of ids from their segment's centre, over the candidate segmentations. Lower is better."
        )
        yield charts.draw_line_chart(
            "The genetic search for segments", series, "generation", "% of the first mean", caption
        )


def _build_model_blocks(artifact: Artifact, history: pl.DataFrame) -> Iterator[Block | None]:
    metric_name, direction = (
        ("RMSE", "Lower") if artifact.get_result(TrainResult).task == "rating" else ("NDCG", "Higher")
    )
    caption = f"On the valid rows. {direction} is better."
    lengths = history.group_by("trial", maintain_order=True).len()
    longest_trials = (
        lengths.filter(pl.col("len") > 1).sort("len", descending=True, maintain_order=True).head(_MAX_TRIALS)
    )
    epochs = history.join(longest_trials, on="trial", how="semi", maintain_order="left")
    yield charts.draw_line_chart("Training loss", _group_series(epochs, "trial", "epoch", "loss"), "epoch", "loss")
    yield charts.draw_line_chart(
        "Validation", _group_series(epochs, "trial", "epoch", "validation"), "epoch", metric_name, caption
    )
    single_epoch_trials = history.filter(pl.len().over("trial") == 1).select("trial", "validation").drop_nulls()
    if single_epoch_trials.height:
        yield Table(
            "Settings tried",
            ["Candidate", metric_name],
            single_epoch_trials.rows(),
            caption,
            collapsed=single_epoch_trials.height > 10,
        )
    if artifact.has_table("smoothing"):
        series = _group_series(
            artifact.read_table("smoothing").with_columns(pl.col("side") + "s"), "side", "layer", "variance"
        )
        caption = "A fall towards 0 means that deeper layers make all embeddings alike."
        yield charts.draw_line_chart("Over-smoothing", series, "layer", "variance of cosines", caption, from_zero=True)
    if artifact.has_table("curves"):
        for names, points in artifact.read_table("curves").group_by("chart", "x_label", "y_label", maintain_order=True):
            title, x, y = map(str, names)
            yield charts.draw_line_chart(
                title, _group_series(points.sort("x", maintain_order=True), "series", "x", "y"), x, y
            )


def _draw_spectrum_chart(artifact: Artifact) -> Block | None:
    values = list(enumerate(artifact.read_table("eigenvalues")["value"], 1))
    caption = (
        "The largest eigenvalues of the user-item graph. A quick fall means that a few components explain the graph."
    )
    return charts.draw_line_chart(
        "The graph's spectrum", {"eigenvalue": values}, "rank", "eigenvalue", caption, from_zero=True
    )


def _build_imputation_blocks(run: RunArtifacts) -> Iterator[Block]:
    if (cells := run.read_table("impute", "imputed")) is not None and cells.height:
        kinds = pl.col("kind").replace({"blank": "blank ratings filled", "added": "new cells added"})
        rows = cells.group_by(kinds).agg(pl.len(), pl.mean("rating")).sort("kind").rows()
        caption = "Estimated from train rows, and used only as extra targets: never as test ratings or as seen items."
        yield Table("What was imputed", ["", "Ratings", "Mean"], rows, caption)


def _build_augmentation_blocks(run: RunArtifacts) -> Iterator[Block]:
    if not (artifact := run.open_stage("augment")):
        return
    counts = []
    for name in artifact.tables:
        rows, title = artifact.scan_table(name), name.replace("_", " ")
        if "reason" in rows.collect_schema():
            counts += [
                (f"{title}: {reason}", count)
                for reason, count in rows.group_by("reason").len().sort("reason").collect().rows()
            ]
        else:
            counts.append((title, rows.select(pl.len()).collect().item()))
    outcome = (
        "The Results section gives the metrics before and after."
        if run.is_augmented
        else "The evaluated model does not use it."
    )
    yield Table("Augmentation", ["Table", "Rows"], counts, f"{artifact.get_result(AugmentResult).summary}. {outcome}")
    for name in artifact.tables:
        first_rows = artifact.scan_table(name).drop("user", strict=False).head(_PREVIEW_ROW_COUNT).collect()
        first_rows = first_rows.with_columns(
            pl.Series(column.name, run.label_items(column.to_list()))
            for column in first_rows
            if column.name in ITEM_COLUMNS
        )
        if first_rows.height:
            yield Table(
                f"First rows of {name.replace('_', ' ')}", first_rows.columns, first_rows.rows(), collapsed=True
            )


def _group_series(rows: pl.DataFrame, name: str, x: str, y: str) -> dict[str, list[charts.Point]]:
    return {str(key): part.select(x, y).rows() for (key,), part in rows.group_by(name, maintain_order=True)}
