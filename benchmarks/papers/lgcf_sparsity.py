"""LGCF against LightGCN on subsampled logs, in full and sampled ranking.

`python -m benchmarks.papers.lgcf_sparsity`. Models are fitted without the pipeline, on 90% of each sample; the other
10% is the validation set.
"""

from collections.abc import Iterator

import polars as pl
import torch
from matplotlib.figure import Figure

from benchmarks.support.datasets import get_dataset_path
from benchmarks.support.output import print_table, save_chart
from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.scorer import Scorer
from recpipe.evaluation.holdout import Holdout
from recpipe.evaluation.lists import compute_accuracy, find_hits
from recpipe.evaluation.sampled import SampledTest
from recpipe.evaluation.validation import Validation
from recpipe.kernels.runtime import seed_torch
from recpipe.kernels.spectrum import compute_spectrum
from recpipe.models.fitting import fit_registered_model
from recpipe.models.registry import parse_model_settings
from recpipe.ranking.lists import has_positives, recommend_items
from recpipe.training.context import FitContext
from recpipe.training.settings import SHARED_SPECTRUM

DATASET_NAME, SHAPE, SHARES, SEEDS = "ml-100k-u1", (943, 1682), (1.0, 0.3, 0.1, 0.03), range(3)
K, NEGATIVES, SAMPLED_K = 20, 99, 10
MODELS = {
    "popular": "popular",
    "lightgcn": "lightgcn",
    **{variant: {"name": "lgcf", "variant": variant} for variant in ("plain", "emb", "ens")},
}
PROTOCOLS = f"Full ranking: Recall@{K}", f"Sampled, {NEGATIVES} negatives: hit rate@{SAMPLED_K}"


def build_pair_graph(pairs: torch.Tensor) -> Graph:
    ones, (users, items) = torch.ones(len(pairs)), pairs.T.contiguous()
    return Graph(*SHAPE, users, items, ones, ones * torch.nan, ones.bool())


def read_index_pairs(part: str) -> torch.Tensor:
    pairs = pl.read_parquet(get_dataset_path(DATASET_NAME, part), columns=["user", "item"]).sort("user", "item")
    return torch.tensor(pairs.to_numpy()).long() - 1


def measure_models(share: float, seed: int) -> Iterator[tuple[object, ...]]:
    """All models are scored on the same negatives and the same test users: those with a train event."""
    log, test = read_index_pairs("train"), build_pair_graph(read_index_pairs("test"))
    draw = torch.rand(len(log), generator=torch.Generator().manual_seed(seed)) / share
    train, valid = build_pair_graph(log[draw < 0.9]), build_pair_graph(log[(draw >= 0.9) & (draw < 1)])
    train_dataset = Dataset.from_graph(train)
    holdout = Holdout.from_dataset(train_dataset, test, exclude_seen=True, earlier=valid)
    users, truth = holdout.get_test_users()[has_positives(train, holdout.get_test_users())], holdout.truth
    sampled = SampledTest.from_holdout(users, truth, (build_pair_graph(log), test), train.popularity > 0, NEGATIVES)
    scorers: dict[str, Scorer] = {}
    for label, model in MODELS.items():
        settings = parse_model_settings(model)
        with seed_torch(seed):
            spectrum = (
                compute_spectrum(train.positive_matrix, *SHARED_SPECTRUM)
                if settings.get_spectrum_spec("ranking")
                else None
            )
            dependencies = [scorers[dependency.name] for dependency in settings.get_dependencies("ranking")]
            context = FitContext(
                validation=Validation.from_dataset(train_dataset, valid), spectrum=spectrum, dependencies=dependencies
            )
            scorer = scorers[label] = fit_registered_model(settings, train_dataset, context).scorer
            hits = find_hits(recommend_items(scorer, train_dataset, users, K, holdout.seen).items, users, truth)
            hit_rate = sampled.summarise_ranks(scorer, train_dataset, [SAMPLED_K])[
                f"sampled_hit_rate@{SAMPLED_K}"
            ].value
        yield (
            share * len(log) / SHAPE[0],
            label,
            float(compute_accuracy(hits, truth.row_counts[users], K)["recall"].mean()),
            hit_rate,
        )


if __name__ == "__main__":
    rows = [row for share in SHARES for seed in SEEDS for row in measure_models(share, seed)]
    runs = pl.DataFrame(rows, schema=["events", "model", *PROTOCOLS], orient="row")
    events = runs["events"].unique(maintain_order=True).to_list()
    ticks = [f"{count:.2g}" for count in events]
    figure = Figure((10, 3.8), layout="constrained")
    for axes, protocol in zip(figure.subplots(1, 2), PROTOCOLS, strict=True):
        metric = pl.col(protocol)
        curves = runs.group_by("model", "events", maintain_order=True).agg(
            mean=metric.mean(), low=metric.min(), high=metric.max()
        )
        print_table([protocol, *ticks], ([f"`{label}`", *curves.filter(model=label)["mean"]] for label in MODELS))
        for label in MODELS:
            curve = curves.filter(model=label)
            axes.plot(events, curve["mean"], marker="o", label=label, linestyle=":" if label == "popular" else "-")
            axes.fill_between(events, curve["low"], curve["high"], alpha=0.15)
        axes.set(title=protocol, xlabel="Events per user", xscale="log")
        axes.set_xticks(events, ticks)
        axes.minorticks_off()
    figure.axes[0].legend()
    save_chart(figure, "lgcf-sparsity")
