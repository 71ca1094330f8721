"""Editing the test rows changes nothing that is fitted or chosen, with the model search and each split method."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recpipe.store.artifact import Artifact
from tests.pipeline.shop import make_shop_log
from tests.support import read_stage_table

PAIR = ["user", "item"]
FITTED_STAGES = ("impute", "graph", "augment", "train", "cluster")


def hash_fitted_tables(record):
    """Tables only: the search's metadata includes elapsed times."""
    stages = [stage for stage in record.stages if stage.artifact and stage.name in FITTED_STAGES]
    return [(stage.name, Artifact.from_path(Path(stage.artifact)).manifest["files"]) for stage in stages]


@pytest.mark.parametrize(
    ("task", "split_method"),
    [("ranking", "time"), ("ranking", "random"), ("ranking", "leave-last-out"), ("rating", "time")],
)
def test_editing_test_rows_changes_nothing_that_auto_fits_or_chooses(task, split_method, run, tmp_path):
    row_index = pl.int_range(pl.len())
    events = make_shop_log(6).unique(PAIR, keep="first", maintain_order=True).with_columns(rating=2 + row_index * 7 % 4)
    settings = {"task": task, "split.method": split_method, "model.effort": "quick", "cluster.method": "kmeans"}
    original = run(settings, events, model="auto", until="evaluate")

    # A random split assigns rows by their ids, so only the other splits allow the items to be edited too.
    edits = {"rating": 7 - pl.col("rating")} | ({"item": pl.col("item").reverse()} if split_method != "random" else {})
    test_pairs = read_stage_table(original, "split", "test").select(*PAIR, is_test=True)
    edited_events = events.join(test_pairs, on=PAIR, how="left", maintain_order="left").with_columns(
        pl.when("is_test").then(edit).otherwise(column).alias(column) for column, edit in edits.items()
    )
    edited = run(settings, edited_events.drop("is_test"), model="auto", until="evaluate", workspace=tmp_path / "edited")

    for part in ("train", "valid"):
        assert_frame_equal(read_stage_table(edited, "split", part), read_stage_table(original, "split", part))
    assert {"graph", "train"} <= {name for name, _ in hash_fitted_tables(original)}
    assert hash_fitted_tables(edited) == hash_fitted_tables(original)
    assert (edited.model, edited.choices) == (original.model, original.choices)
    assert edited.metrics != original.metrics
