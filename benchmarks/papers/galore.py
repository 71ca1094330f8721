"""GALORE's gain, its cost, and its curve against rescaling by popularity.

`python -m benchmarks.papers.galore [gowalla] [douban-book] [backbones]`; by default, all three.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from matplotlib.figure import Figure

import recpipe
from benchmarks.support.commands import read_recommendations
from benchmarks.support.datasets import get_dataset_path, make_temporary_directory, read_pairs
from benchmarks.support.output import print_table, save_chart
from benchmarks.support.scoring import compute_mean_recall
from recpipe.release.recommender import Recommender
from recpipe.store.artifact import Artifact
from recpipe.store.runs.records import RunRecord

SEEDS = {"gowalla": [0], "douban-book": [0, 1, 2]}
NO_AUGMENTATION, GALORE = {"method": "none"}, {"method": "galore"}
NO_PARTS = {
    **dict.fromkeys(("structural", "semantic", "synthesis", "hard_negatives"), False),
    **{"drop": "none", "oversampling": 0},
}
# With this allowance the control is never rejected; its position on its curve does not matter.
CONTROL = {**GALORE, **NO_PARTS, "allowance": 0.03}
# Saves time in stages that do not change the top 20.
BASE_SETTINGS = {"cluster.method": "none", "evaluate": {"k": 20, "max_users": 500}, "export": {"k": 20, "similar": 0}}
COLUMNS = ["Recall@20", "Tail Recall@20", "Augment / first", "Second / first", "Memory"]
POWERS = {
    "Backbone, rescaled": (-0.12, -0.08, -0.04, 0, 0.04),
    "Trained as long, rescaled": (-0.02, 0.02, 0.05, 0.08, 0.12),
    "GALORE, rescaled": (-0.04, -0.02, 0, 0.03),
}


def run_augmentations(name: str, model: str, seed: int, *augments: dict[str, Any]) -> list[RunRecord]:
    """Run each `augment` section in one workspace, so that all share the first stage."""
    log, workspace = get_dataset_path(name), make_temporary_directory()
    settings = (BASE_SETTINGS | {"seed": seed, "augment": augment} for augment in augments)
    return [
        recpipe.run(log, model=model, settings=run_settings, workspace=workspace, publish=False)
        for run_settings in settings
    ]


def score_release(record: RunRecord, name: str) -> tuple[float, float]:
    return compute_recalls(read_recommendations(record.release), name)


def compute_recalls(lists: pl.DataFrame, name: str) -> tuple[float, float]:
    """Return overall and tail Recall@20 on the test file. The tail is all but the most popular fifth of the items."""
    train, test = (read_pairs(get_dataset_path(name, part)) for part in ("train", "test"))
    degrees = train.group_by("item").len().sort("len", "item", descending=[True, False])
    tail = test.join(degrees.head(degrees.height // 5), on="item", how="anti")
    return compute_mean_recall(lists, test), compute_mean_recall(lists, tail)


def compute_rescale_curve(record: RunRecord, name: str, powers: tuple[float, ...]) -> np.ndarray:
    """Return one (overall, tail) recall row for each `export.popularity_power` in `powers`."""
    release = record.release and Artifact.from_path(Path(record.release))
    assert release
    model = Recommender.from_release(release, torch.device("cpu"))
    users, points = torch.arange(model.graph.user_count), []
    for power in powers:
        rescaled_model = replace(model, rules=model.rules.model_copy(update={"popularity_power": power}))
        lists = rescaled_model.recommend_items(users, 20, model.graph.seen_matrix)
        points.append(compute_recalls(model.to_recommendation_table(lists, users, model.ids.users), name))
    return np.array(points)


def interpolate_tail_recall(curve: np.ndarray, overall: float) -> float | str:
    """Return the curve's highest tail recall at the recall `overall`, by linear interpolation."""
    first = int(np.argmax(curve[:, 0] >= overall))
    if curve[first, 0] < overall:
        return "not reached"
    return float(np.interp(overall, *curve[first - 1 : first + 1].T)) if first else "off the curve"


def compare_with_backbone(name: str, backbone_run: RunRecord, galore_run: RunRecord) -> list[object]:
    """The first stage is cached in `galore_run`, so its time is from `backbone_run`. Times include the refit."""
    first, plan, second = (
        sum(stage.seconds for stage in record.stages if stage.name == stage_name and not stage.cached)
        for record, stage_name in ((backbone_run, "train"), (galore_run, "augment"), (galore_run, "train"))
    )
    recall_pairs = zip(score_release(backbone_run, name), score_release(galore_run, name), strict=True)
    changes = [f"{old:.4f} to {new:.4f} ({new / old - 1:+.1%})" for old, new in recall_pairs]
    peak = max(stage.peak_bytes or 0 for stage in galore_run.stages) / 2**30
    return [*changes, f"{plan / first:.2f}", f"{second / first:.2f}", f"{peak:.1f} GiB"]


def compare_with_rescaling(name: str) -> None:
    figure, gain_rows, rescaling_rows = Figure((5.5, 4), layout="constrained"), [], []
    axes = figure.subplots()
    for seed in SEEDS[name]:
        backbone_run, galore_run, control_run = run_augmentations(
            name, "lightgcn", seed, NO_AUGMENTATION, GALORE, CONTROL
        )
        galore_recall, tail_recalls = score_release(galore_run, name)[0], []
        for colour, (label, record) in enumerate(zip(POWERS, (backbone_run, control_run, galore_run), strict=True)):
            curve = compute_rescale_curve(record, name, POWERS[label])
            axes.plot(*curve.T, f"C{colour}.-", label=None if seed else label)
            tail_recalls.append(interpolate_tail_recall(curve, galore_recall))
        for record, marker, label in (
            (backbone_run, "ks", "Backbone as published"),
            (galore_run, "k*", "GALORE as published"),
        ):
            axes.plot(*score_release(record, name), marker, label=None if seed else label)
        gain_rows.append([f"{name}, seed {seed}", *compare_with_backbone(name, backbone_run, galore_run)])
        rescaling_rows.append([f"{name}, seed {seed}", galore_recall, *tail_recalls])
    print_table(["Data", *COLUMNS], gain_rows)
    print_table(["Data", "Recall@20", *POWERS], rescaling_rows)
    axes.set(title=f"lightgcn on {name}", xlabel="Recall@20", ylabel="Tail Recall@20")
    axes.legend()
    save_chart(figure, f"galore-{name}")


if __name__ == "__main__":
    for part in sys.argv[1:] or [*SEEDS, "backbones"]:
        if part == "backbones":
            name, models = "gde-ml-1m", ("lr-gccf", "gde", "sage")
            rows = (
                [model, *compare_with_backbone(name, *run_augmentations(name, model, 0, NO_AUGMENTATION, GALORE))]
                for model in models
            )
            print_table(["Model", *COLUMNS], rows)
        else:
            compare_with_rescaling(part)
