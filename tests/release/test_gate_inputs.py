"""What the gate reads from artifacts and releases: the refit's overlap and the watermark."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from recpipe.data.edges import IdMaps, compute_edge_weights, merge_edges
from recpipe.data.settings import GraphSettings
from recpipe.release.gate.refit import measure_refit_overlap
from recpipe.release.gate.watermark import WATERMARK_TOLERANCE, get_watermark
from recpipe.store.artifact import Artifact

START = datetime(2024, 1, 1, tzinfo=UTC)


def write_artifact(path, tables, **metadata):
    for name, table in tables.items():
        table.write_parquet(path / f"{name}.parquet", mkdir=True)
    return Artifact.write_manifest(path, metadata)


def make_rows(items, user_count=30, day=0):
    """Give every user the same `items`, as a list and as events."""
    rows = [(f"u{user}", f"i{item}", rank) for user in range(user_count) for rank, item in enumerate(items, 1)]
    table = pl.DataFrame(rows, ["user", "item", "rank"], orient="row")
    return table.with_columns(source=pl.lit("model"), timestamp=START + timedelta(days=day), weight=1.0, is_target=True)


@pytest.fixture
def measure_overlap(tmp_path_factory):
    def measure_overlap(exported_items, test_items=(99,), method="random", exclude_seen=True, user_count=30):
        path = tmp_path_factory.mktemp("overlap")
        train = pl.concat([make_rows(range(200, 210), user_count=50), make_rows(range(100, 110), day=1)])
        return measure_refit_overlap(
            write_artifact(path / "evaluate", {"lists": make_rows(range(20), user_count)}),
            write_artifact(path / "export", {"recommendations": make_rows(exported_items)}),
            write_artifact(path / "split", {"train": train, "test": make_rows(test_items, day=2)}, method=method),
            exclude_seen,
        )

    return measure_overlap


def test_overlap_is_taken_on_the_top_ten_or_the_shorter_list(measure_overlap):
    assert measure_overlap(range(7, 50)) == (0.3, 1, 1)
    assert measure_overlap(range(19, -1, -1)).share == 0
    assert measure_overlap([1, 50]).share == 0.5
    assert measure_overlap(range(10), user_count=19) is None


def test_items_that_became_seen_are_not_expected_in_the_refit(measure_overlap):
    assert measure_overlap(range(6, 16), test_items=range(6)).share == 1
    assert measure_overlap(range(6, 16), test_items=range(6), exclude_seen=False).share == 0.4


def test_demand_stability_compares_the_test_rows_with_the_newest_train_rows(measure_overlap):
    assert measure_overlap(range(10), test_items=range(106, 116), method="time").demand_stability == 0.4


@pytest.mark.parametrize("lag_days", [0, 1, 400])
def test_watermark_is_recovered_from_a_release_that_stored_a_future_event(lag_days, tmp_path):
    expected = START + timedelta(hours=7, microseconds=123_456)
    as_of = expected + timedelta(days=lag_days, hours=3)
    timestamps = [START, expected, as_of + timedelta(hours=1), as_of + timedelta(days=1)]
    events = pl.DataFrame({"user": "u", "item": list("abcd"), "rating": 1.0, "weight": 1.0, "timestamp": timestamps})
    edges = compute_edge_weights(
        merge_edges(events, IdMaps.from_events(events), None), GraphSettings(weighting="binary", half_life_days="none")
    )
    release = write_artifact(
        tmp_path, {"model/graph/edges": edges}, newest=timestamps[-1].isoformat(), as_of=as_of.isoformat()
    )
    assert abs(get_watermark(release) - expected) < WATERMARK_TOLERANCE
