"""LR-GCCF's experiment on depth, the residual and the non-linearity: `python -m benchmarks.papers.lr_gccf`."""

import polars as pl
from matplotlib.figure import Figure

from benchmarks.support.output import print_table, save_chart
from benchmarks.support.variants import run_variants

DEPTHS = range(5)
VARIANTS = {
    "Linear, residual (LR-GCCF)": {},
    "Linear, no residual (L-GCCF)": {"residual": False},
    "Non-linear, residual": {"nonlinear": True},
    "Non-linear, no residual": {"nonlinear": True, "residual": False},
}
# The paper's loss and random initialisation. Spectral initialisation would also smooth depth 0.
PAPER = {"loss": "bpr", "regularisation": 0.01, "init": "random", "user_balance": 0, "popularity_power": 0}
SCHEDULE = {"epochs": 100, "learning_rate": 0.005, "batch_size": 8192}

if __name__ == "__main__":
    grid = {
        (name, depth): {**PAPER, **SCHEDULE, **overrides, "layers": depth}
        for name, overrides in VARIANTS.items()
        for depth in DEPTHS
    }
    results = run_variants("gde-ml-100k", "lr-gccf", grid)
    format_cell = "{capped_recall:.3f} / {ndcg:.3f}".format
    print_table(
        ["Depth", *map(str, DEPTHS)],
        ([name, *(format_cell(**results[name, depth].scores) for depth in DEPTHS)] for name in VARIANTS),
    )

    figure = Figure((10, 6), layout="constrained")
    for row, moment in zip(figure.subplots(2, 2, sharex=True), ("mean", "variance"), strict=True):
        for axes, side in zip(row, ("user", "item"), strict=True):
            for name in VARIANTS:
                layers = pl.read_parquet(results[name, DEPTHS[-1]].train_directory / "smoothing.parquet").filter(
                    side=side
                )
                axes.plot(layers["layer"], layers[moment], marker="o", label=name)
            axes.set(title=f"{moment.capitalize()} of cosine between {side}s", xticks=DEPTHS)
    figure.supxlabel("Layer of the depth-4 model")
    figure.axes[0].legend()
    save_chart(figure, "over-smoothing")
