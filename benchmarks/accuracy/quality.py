"""Test metrics with default settings: `python -m benchmarks.accuracy.quality [MODEL,...] [DATASET,...]`."""

import sys

from benchmarks.support.commands import read_recommendations, run_pipeline
from benchmarks.support.datasets import get_dataset_path
from benchmarks.support.output import print_table
from benchmarks.support.scoring import score_lists

MODELS = "popular,lightgcn,lr-gccf,gde,spectral"
DATASETS = "gowalla,douban-book,yelp-sparse"


def measure_models(models=MODELS, datasets=DATASETS):
    for name in datasets.split(","):
        for model in models.split(","):
            result = run_pipeline(get_dataset_path(name), model)
            scores = score_lists(read_recommendations(result.output["release"]), get_dataset_path(name, "test"))
            yield name, model, *scores.values(), f"{result.seconds:.0f} s", f"{result.peak_gib:.1f} GiB"


if __name__ == "__main__":
    print_table(
        ["Data", "Model", "Recall@20", "Capped", "NDCG@20", "Whole run", "Peak memory"], measure_models(*sys.argv[1:])
    )
