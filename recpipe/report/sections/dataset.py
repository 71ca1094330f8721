"""Statistics of the log: sizes, the long tail and the split."""

from collections.abc import Iterator

import polars as pl

from recpipe.report import charts
from recpipe.report.blocks import Block, Table
from recpipe.report.run_artifacts import RunArtifacts
from recpipe.schemas.stage_results import SplitResult


def build_dataset_blocks(run: RunArtifacts) -> Iterator[Block | None]:
    if (clean := run.scan_table("validate", "clean")) is None:
        return
    users, items = (clean.group_by(side).len().collect()["len"] for side in ("user", "item"))
    if users.is_empty():
        return
    sizes = [
        ("events", int(users.sum())),
        ("users", len(users)),
        ("items", len(items)),
        ("median events per user", int(users.quantile(0.5, "lower") or 0)),
        ("median events per item", int(items.quantile(0.5, "lower") or 0)),
        ("users with one event", int((users == 1).sum())),
        ("items with one event", int((items == 1).sum())),
    ]
    yield Table("Sizes", [], sizes, "Without the quarantined rows.")

    curve = compute_concentration_curve(items, len(items))
    caption = f"The most popular fifth of the items has {curve[20][1]:.0f}% of the events."
    yield charts.draw_line_chart(
        "The long tail", {"events": curve}, "% of items, most popular first", "% of events", caption
    )
    yield _build_split_table(run)


def compute_concentration_curve(counts: pl.Series, item_count: int) -> list[tuple[float, float]]:
    """For p = 0..100, return the percentage of the sum of `counts` that belongs to the top p% of the items."""
    cumulative_counts = counts.cast(pl.Int64).sort(descending=True).cum_sum()
    top_item_counts = (min(-(-percent * item_count // 100), len(cumulative_counts)) for percent in range(1, 101))
    return [
        (0, 0.0),
        *(
            (percent, 100 * cumulative_counts[count - 1] / cumulative_counts[-1])
            for percent, count in enumerate(top_item_counts, 1)
        ),
    ]


def _build_split_table(run: RunArtifacts) -> Block | None:
    if not (artifact := run.open_stage("split")):
        return None
    counts = pl.len(), pl.n_unique("user")
    labels = {"train": "train: to fit", "valid": "valid: to choose", "test": "test: to measure"}
    rows = [(label, *artifact.scan_table(part).select(counts).collect().row(0)) for part, label in labels.items()]
    return Table("The split", ["Part", "Events", "Users"], rows, artifact.get_result(SplitResult).summary)
