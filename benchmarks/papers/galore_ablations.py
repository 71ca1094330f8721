"""GALORE's ablations, baselines and sweeps: `python -m benchmarks.papers.galore_ablations [DATASET]`.

Runs stop after evaluate, so the metrics are those of the pipeline's test split.
"""

import sys
from collections.abc import Iterator
from typing import Any

import recpipe
from benchmarks.papers.galore import NO_PARTS
from benchmarks.support.datasets import get_dataset_path, make_temporary_directory
from benchmarks.support.output import print_table

VARIANTS: dict[str, dict[str, Any]] = {
    "GALORE": {},
    "The paper's form": {"form": "paper"},
    "No added links": {"structural": False, "semantic": False},
    "Uniform drop": {"drop": "uniform"},
    "No synthesis or hard negatives": {"synthesis": False, "hard_negatives": False},
    "Single stage": {"two_stage": False},
    "No oversampling": {"oversampling": 0},
    "Baseline: rescaling alone": NO_PARTS,
    "Baseline: uniform drop alone": NO_PARTS | {"drop": "uniform", "drop_rate": 0.3},
    "Baseline: oversampling alone": NO_PARTS | {"oversampling": 0.4},
    "Baseline: undersampling alone": NO_PARTS | {"drop": "undersample", "drop_rate": 0.3},
    **{f"Drop rate {rate}": {"drop_rate": rate} for rate in (0, 0.3, 0.6)},
    **{f"Synthesis rate {rate}": {"synthesis_rate": rate} for rate in (0, 0.3, 0.6)},
}
WIDTHS = (32, 128)
METRICS = ["recall@20", "ndcg@20", "head_recall@20", "tail_recall@20", "tail_recall@50", "coverage@20", "gini@20"]


def measure_variants(name: str) -> Iterator[list[object]]:
    workspace = make_temporary_directory()

    def build_row(label: str, augment: dict[str, object] | None, dim: int = 64) -> list[object]:
        augment_section = {"method": "none"} if augment is None else {"method": "galore", **augment}
        settings = {"augment": augment_section, "model.dim": dim, "cluster.method": "none"}
        log = get_dataset_path(name)
        record = recpipe.run(log, model="lightgcn", settings=settings, workspace=workspace, until="evaluate")
        strength = "" if augment is None else str(record.choices.get("strength", "rejected"))
        return [label, *(record.metrics[metric] for metric in METRICS), strength]

    yield build_row("Backbone", None)
    yield from (build_row(*variant) for variant in VARIANTS.items())
    for dim in WIDTHS:
        yield build_row(f"Width {dim}, backbone", None, dim)
        yield build_row(f"Width {dim}, GALORE", {}, dim)


if __name__ == "__main__":
    print_table(["Variant", *METRICS, "Strength"], measure_variants(sys.argv[1] if sys.argv[1:] else "gde-ml-1m"))
