"""The live score of a release, on hand-written tables."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from recpipe.release.gate.live import score_live
from recpipe.schemas.stage_results import GraphResult, ReleaseMetadata
from recpipe.store.artifact import Artifact

WATERMARK = datetime(2024, 1, 1, tzinfo=UTC)
USERS = [f"u{index:02}" for index in range(30)]


def write_release(path, item_count, list_length=10, exclude_seen=True, blocked_count=0):
    """Every user has seen i00, and is recommended the following items in order. The last items are blocked."""
    items = [f"i{index:02}" for index in range(item_count)]
    eligible_count = item_count - blocked_count
    recommended = items[exclude_seen:eligible_count][:list_length]
    rows = [(user, item, rank, "model") for user in USERS for rank, item in enumerate(recommended, 1)]
    tables = {
        "recommendations": pl.DataFrame(rows, ["user", "item", "rank", "source"], orient="row"),
        "rules": pl.DataFrame({"item": items, "barred": [None] * eligible_count + ["blocked"] * blocked_count}),
        "model/graph/users": pl.DataFrame({"user": USERS}),
        "model/graph/items": pl.DataFrame({"item": items}),
        "model/graph/edges": pl.DataFrame({"user_index": range(len(USERS)), "item_index": 0}).cast(pl.Int32),
    }
    for name, table in tables.items():
        table.write_parquet(path / f"{name}.parquet", mkdir=True)
    Artifact.write_manifest(path / "model/graph", GraphResult().to_metadata())
    settings = {"export": {"k": list_length, "exclude_seen": exclude_seen}, "evaluate": {"k": [10, 20]}}
    metadata = ReleaseMetadata(settings=settings, watermark=WATERMARK.isoformat())
    return Artifact.write_manifest(path, metadata.to_metadata())


def make_events(**weight_by_item):
    """Give every user one event on each item, a day after the watermark."""
    rows = [(user, item, weight, None) for user in USERS for item, weight in weight_by_item.items()]
    schema = {"user": pl.String, "item": pl.String, "weight": pl.Float32, "rating": pl.Float32}
    return pl.LazyFrame(rows, schema, orient="row").with_columns(timestamp=WATERMARK + timedelta(days=1))


@pytest.mark.parametrize(("weight", "expected_recall"), [(1, 0.5), (None, 0.5), (-1, 0)])
def test_a_later_dislike_of_a_recommended_item_is_not_a_hit(weight, expected_recall, tmp_path):
    live = score_live(write_release(tmp_path, item_count=40), make_events(i01=weight, i30=1), "UTC")
    assert live.summary["metrics"]["recall@10"] == expected_recall


def test_there_is_no_live_score_if_every_later_event_is_a_dislike(tmp_path):
    assert score_live(write_release(tmp_path, item_count=40), make_events(i01=-1), "UTC") is None


@pytest.mark.parametrize(
    ("options", "expected_recalls", "expected_margin_length"),
    [
        ({"item_count": 40}, {"recall@10": 1, "recall@20": 1}, 20),
        ({"item_count": 21}, {"recall@10": 1}, 10),
        ({"item_count": 21, "exclude_seen": False}, {"recall@10": 1, "recall@20": 1}, 20),
        ({"item_count": 40, "blocked_count": 19}, {"recall@10": 1}, 10),
        ({"item_count": 9}, {"recall@4": 0.5}, 5),
    ],
)
def test_recall_is_omitted_at_lengths_that_contain_every_candidate(
    options, expected_recalls, expected_margin_length, tmp_path
):
    live = score_live(write_release(tmp_path, list_length=20, **options), make_events(i01=1, i08=1), "UTC")
    metrics = live.summary["metrics"]
    assert {name: value for name, value in metrics.items() if name.startswith("recall@")} == expected_recalls
    assert "ndcg@20" in metrics and set(live.summary["intervals"]) == set(metrics)
    assert live.k == expected_margin_length
