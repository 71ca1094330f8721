"""GDE's ablations, with convergence curves: `python -m benchmarks.papers.gde_ablations`."""

from typing import Any

import polars as pl
from matplotlib.figure import Figure

from benchmarks.support.output import print_table, save_chart
from benchmarks.support.variants import run_variants

BASE = {"loss": "adaptive", "rank": 188, "epochs": 100}  # the paper's share of smooth vectors: a fifth of the users
VARIANTS: dict[str, dict[str, Any]] = {
    "Smooth, static, adaptive loss": {},
    "Rough": {"features": "rough"},
    "Smooth and rough": {"features": "both"},
    "The discarded middle": {"features": "middle"},
    "Attention": {"weighting": "attention"},
    "BPR": {"loss": "bpr"},
}

if __name__ == "__main__":
    # No rescaling by popularity, which would add a popularity signal to the rough and middle variants.
    shared_settings = BASE | {"popularity_power": 0, "patience": 10}
    results = run_variants(
        "gde-ml-100k", "gde", {name: shared_settings | overrides for name, overrides in VARIANTS.items()}
    )
    print_table(
        ["Variant", "Capped Recall@20", "NDCG@20"],
        ((name, scores["capped_recall"], scores["ndcg"]) for name, (scores, _) in results.items()),
    )

    figure = Figure((10, 3.6), layout="constrained")
    loss_axes, validation_axes = figure.subplots(1, 2)
    for name, label in (("Smooth, static, adaptive loss", "Adaptive loss"), ("BPR", "BPR")):
        history = pl.read_parquet(results[name].train_directory / "history.parquet")
        loss_axes.plot(history["epoch"], history["loss"], label=label)
        validation_axes.plot(*history.drop_nulls().select("epoch", "validation"), marker="o")
    loss_axes.set(title="Training loss", xlabel="Epoch")
    validation_axes.set(title="Validation NDCG@100", xlabel="Epoch")
    loss_axes.legend()
    save_chart(figure, "gde-convergence")
