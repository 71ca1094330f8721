"""Runs many variants of one model in this process."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import recpipe
from benchmarks.support.commands import read_recommendations
from benchmarks.support.datasets import get_dataset_path, make_temporary_directory
from benchmarks.support.scoring import score_lists

_SETTINGS = {"cluster.method": "none", "gate.enabled": False, "export": {"k": 20, "similar": 0}}


class VariantResult(NamedTuple):
    scores: dict[str, float]  # on the test file
    train_directory: Path  # the train artifact of the first fit


def run_variants[L](dataset_name: str, model: str, variants: Mapping[L, dict[str, Any]]) -> dict[L, VariantResult]:
    """`variants` maps a label to settings of the `model` section."""
    workspace, results = make_temporary_directory(), {}
    for label, model_settings in variants.items():
        settings = _SETTINGS | {"model": model_settings}
        record = recpipe.run(get_dataset_path(dataset_name), model=model, settings=settings, workspace=workspace)
        scores = score_lists(read_recommendations(record.release), get_dataset_path(dataset_name, "test"))
        artifact = next(stage.artifact for stage in record.stages if stage.name == "train" and stage.artifact)
        results[label] = VariantResult(scores, Path(artifact))
    return results
