"""The documented example of a new model, `examples/next_item`, runs through the whole pipeline."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import recpipe
from recpipe.models.registry import MODELS
from tests.example_model import register_example_model

CATEGORIES = ["phones", "cases", "chargers", "cables"]  # every user moves through them in this cyclic order
NEW_ITEM = "cases-0"  # sorts before the items of the log
SETTINGS = {"cluster.method": "kmeans", "cluster.clusters": 2, "evaluate.sampled_negatives": 5, "export.k": 8}


@pytest.fixture(autouse=True)
def example_model():
    with register_example_model():
        yield


@pytest.fixture
def log(tmp_path):
    sequences = {
        f"u{user}": [f"{CATEGORIES[(user + step) % 4]}-{1 + (user // 4 + step) % 5}" for step in range(6)]
        for user in range(60)
    }
    sequences |= {"forward": ["cables-1", "phones-1"], "backward": ["phones-1", "cables-1"]}
    start_time = datetime(2024, 1, 1, tzinfo=UTC)
    rows = [
        (user, item, start_time + timedelta(hours=step))
        for user, items in sequences.items()
        for step, item in enumerate(items)
    ]
    pl.DataFrame(rows, ["user", "item", "timestamp"], orient="row").write_csv(path := tmp_path / "log.csv")
    return path


@pytest.fixture
def run_with_catalogue(run, tmp_path):
    def run_pipeline(model="next-item", unavailable_item=None, settings=None, **options):
        rows = [(f"{category}-{number}", category) for category in CATEGORIES for number in range(1, 6)]
        catalogue = pl.DataFrame([*rows, (NEW_ITEM, "cases")], ["item", "category"], orient="row")
        catalogue.with_columns(available=pl.col("item").ne_missing(unavailable_item)).write_csv(tmp_path / "items.csv")
        settings = SETTINGS | {"input.items": str(tmp_path / "items.csv"), "gate.enabled": False} | (settings or {})
        return run(settings, model=model, **options)

    return run_pipeline


def get_categories(lists, column="item"):
    return set(lists[column].str.extract("(.+)-"))


def test_the_example_uses_event_order_and_recommends_an_item_without_events(run_with_catalogue, workspace):
    assert run_with_catalogue().status == "published"
    release = recpipe.load(workspace)
    forward, backward = (release.recommend(user, 4) for user in ("forward", "backward"))
    assert (get_categories(forward), get_categories(backward)) == ({"cases"}, {"phones"})
    exported_lists = pl.read_parquet(release.path / "recommendations.parquet", glob=False)
    assert NEW_ITEM in release.recommend(items="phones-1", k=6)["item"]
    assert NEW_ITEM in exported_lists["item"] and NEW_ITEM not in release.recommend("unknown")["item"]

    scores = release.predict(pl.DataFrame({"user": ["forward", "backward", "unknown"], "item": NEW_ITEM}))["score"]
    assert scores[0] == pytest.approx(forward["score"][0]) and scores[0] > scores[1] > scores[2] == 0

    visitor = release.recommend(items=["cables-1", "phones-1"], k=4, explain=True)
    assert visitor.select("item", "score", "source").equals(forward.select("item", "score", "source"))
    assert set(visitor["explanation"]) == {"approximate"} and visitor["because"][0][0]["item"] == "phones-1"
    assert get_categories(release.recommend(items=["phones-1", "cables-1"], k=4)) == {"phones"}
    assert get_categories(release.similar(NEW_ITEM, 4), "similar_item") == {"chargers"}

    record = run_with_catalogue(unavailable_item=NEW_ITEM)
    assert all(step.cached for step in record.stages if step.name == "train")
    assert NEW_ITEM not in pl.read_parquet(f"{record.release}/recommendations.parquet", glob=False)["item"]


def test_the_example_can_be_a_member_of_a_blend(run_with_catalogue, workspace):
    settings = {"model.members": ["next-item", "ease"], "model.weights": [1, 0.01], "export.by_cluster": True}
    record = run_with_catalogue("blend", settings=settings)
    release = recpipe.load(workspace)
    assert get_categories(release.recommend(items=["cables-1", "phones-1"], k=4)) == {"cases"}
    assert NEW_ITEM not in pl.read_parquet(f"{record.release}/recommendations.parquet", glob=False)["item"]


def test_leave_last_out_scores_from_the_validation_event(run_with_catalogue, log, monkeypatch):
    implementation, contexts = MODELS["next-item"].import_implementation(), []
    fit_model = implementation.fit_model
    monkeypatch.setattr(implementation, "fit_model", lambda *inputs: contexts.append(inputs[2]) or fit_model(*inputs))
    pl.read_csv(log).drop("timestamp").write_csv(log)
    record = run_with_catalogue(settings={"split.method": "leave-last-out", "evaluate.k": [6], "gate.enabled": True})

    assert record.status == "published"
    # The six items of the category that follows the validation event include the test item, and sometimes a new one.
    assert record.metrics["recall@6"] == 1 and 0 < record.metrics["new_item_share@6"] < 1 / 6
    assert [(context.horizon.is_next_item, context.exclude_seen) for context in contexts] == [(True, True)] * 2
