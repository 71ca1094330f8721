"""LGCF as a reranker, through the pipeline."""

import json
from pathlib import Path

import polars as pl
from numpy.testing import assert_allclose

import recpipe
from tests.support import list_rebuilt_stages, read_stage_table

BACKBONE = {"epochs": 10, "temperature": 0.2}
SETTINGS = {
    "model": {"backbone": BACKBONE, "variant": "plain", "candidates": 10, "epochs": 3},
    "evaluate": {"k": [5, 10], "sampled_negatives": 20},
    "export": {"k": 15, "block": ["i000"]},
    "cluster": {"generations": 2, "clusters": 2},
}


def test_reranked_release_matches_its_predictions_and_shares_the_backbone_artifact(run, workspace):
    record = run(SETTINGS, model="lgcf")
    lists = pl.read_parquet(Path(record.release) / "recommendations.parquet", glob=False)
    assert lists.group_by("user").len()["len"].unique().to_list() == [15]
    assert "i000" not in lists["item"]
    reranked = lists.filter(pl.col("rank") <= 10)
    assert_allclose(recpipe.load(workspace).predict(reranked["user", "item"])["score"], reranked["score"], atol=1e-4)

    # The candidate generator's metrics and its recall ceiling are reported too.
    backbone_metrics = record.baselines["lightgcn"]
    assert_allclose(
        [record.metrics["recall_ceiling"], record.metrics["recall@10"]], backbone_metrics["recall@10"], 1e-6
    )
    assert record.metrics["ndcg@10"] != backbone_metrics["ndcg@10"]
    assert "recall_ceiling" in Path(record.report).read_text()
    assert "_network" not in json.dumps([record.choices, [stage.note for stage in record.stages]])

    # A run of the backbone alone reuses its artifact and samples the same negatives.
    backbone_record = run(SETTINGS | {"model": BACKBONE}, model="lightgcn", publish=False)
    assert "train" not in dict(list_rebuilt_stages(backbone_record))
    assert (
        backbone_record.metrics["sampled_ndcg@5"]
        == backbone_metrics["sampled_ndcg@5"]
        != record.metrics["sampled_ndcg@5"]
    )
    assert set(read_stage_table(record, "evaluate", "metrics").filter(metric="sampled_hit_rate@5")["model"]) == {
        "lgcf",
        "lightgcn",
        "popular",
    }
