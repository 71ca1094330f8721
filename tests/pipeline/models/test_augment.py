"""GALORE augmentation, through the pipeline."""

from pathlib import Path

import polars as pl
import pytest

from recpipe.base.errors import UsageError
from tests.augment.long_tail_data import make_long_tail_matrix
from tests.support import list_rebuilt_stages, make_log, read_stage_table

MODEL = {"model": {"name": "lightgcn", "dim": 8, "epochs": 12, "temperature": 0.2}, "cluster.method": "none"}
GALORE = MODEL | {"augment.method": "galore", "augment.clusters": 4, "augment.allowance": 0.05, "gate.enabled": False}


def test_galore_reuses_the_cached_model_stores_its_edits_and_exports_only_real_items(run):
    log = make_log(make_long_tail_matrix())
    backbone_record = run(MODEL, log, model="lightgcn", until="evaluate")
    record = run(GALORE, log, model="lightgcn")
    stages = [("augment", "evaluate"), ("train", "evaluate"), ("evaluate", "evaluate")]
    assert [stage for stage in list_rebuilt_stages(record) if stage[1] == "evaluate"] == stages
    assert ("augment", "refit") in list_rebuilt_stages(record)

    backbone_metrics = record.baselines["lightgcn before augment"]
    assert backbone_metrics == backbone_record.metrics
    assert record.metrics["tail_recall@20"] > backbone_metrics["tail_recall@20"]
    assert record.metrics["gini@20"] < backbone_metrics["gini@20"]

    items, train = set(log["item"]), read_stage_table(record, "split", "train")
    added, rates, nodes = (
        read_stage_table(record, "augment", name) for name in ("added_edges", "drop_rates", "synthetic_nodes")
    )
    assert set(added["reason"]) == {"structural", "semantic"}
    assert set(rates.select("user", "item").rows()) == set(train.select("user", "item").rows())
    users_by_item = dict(train.group_by("item").agg("user").rows())
    head = sorted(users_by_item, key=lambda item: (-len(users_by_item[item]), item))[: len(users_by_item) // 5]
    assert {*added["item"], *nodes["item"]} == {*users_by_item} - {*head}
    assert all({*users_by_item[a]} & {*users_by_item[b]} for a, b, *_ in added.filter(reason="structural").rows())

    lists, similar = (
        pl.read_parquet(f"{record.release}/{name}.parquet", glob=False) for name in ("recommendations", "similar_items")
    )
    assert nodes.height and {*lists["item"], *similar["item"], *similar["similar_item"]} <= items
    assert lists.join(log, on=["user", "item"]).is_empty()
    html = Path(record.report).read_text()
    assert "First rows of drop rates" in html and not any(f">{user}<" in html for user in log["user"].unique())


def test_the_first_stage_is_published_when_the_tail_cannot_gain(run):
    """With under 20 items, every list already contains all of them."""
    switches = {"augment.structural": False, "augment.semantic": False, "augment.synthesis": False}
    record = run(GALORE | switches, make_log(make_long_tail_matrix(items=18, cluster_count=3)), model="lightgcn")
    stage_summaries = [(stage.name, stage.note) for stage in record.stages if stage.name in ("augment", "train")]
    assert "left as it was" in stage_summaries[2][1]
    assert stage_summaries[3:] == [
        ("augment", "skipped: the tail did not gain in the evaluated fit"),
        ("train", "lightgcn"),
    ]
    assert record.status == "published" and "lightgcn before augment" not in record.baselines


@pytest.mark.parametrize(("model", "remedy"), [("ease", "Choose one of .*lightgcn"), ("sage", "task=ranking")])
def test_another_model_or_task_is_rejected_with_the_remedy(run, model, remedy):
    with pytest.raises(UsageError, match=remedy):
        run({"augment.method": "galore"}, model=model)
