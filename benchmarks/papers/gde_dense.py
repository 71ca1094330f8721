"""`gde` against the paper's dense formulation on gde-ml-1m: `python -m benchmarks.papers.gde_dense`."""

import time

import polars as pl
import torch
from torch.nn.functional import softplus

from benchmarks.support.commands import read_recommendations, run_pipeline, sum_stage_seconds
from benchmarks.support.datasets import get_dataset_path
from benchmarks.support.output import print_table
from benchmarks.support.scoring import score_lists

DATASET_NAME = "gde-ml-1m"
# The authors' settings.
EPOCHS, BATCH_SIZE, LEARNING_RATE, DROPOUT, BETA, RANK_SHARE, PENALTY = 90, 256, 7.5, 0.5, 4, 0.05, 0.01


def time_dense_epoch():
    """Each step drops entries of the batch's rows of the n × n filters. Building the filters is not counted."""
    train = pl.read_parquet(get_dataset_path(DATASET_NAME)).select(pl.all().rank("dense").cast(pl.Int64) - 1)
    users, items = (train[side].to_torch() for side in ("user", "item"))
    matrix = torch.zeros(int(users.max()) + 1, int(items.max()) + 1).index_put_((users, items), torch.ones(()))
    left, values, right = torch.svd_lowrank(
        matrix / (matrix.sum(1, True) * matrix.sum(0)).sqrt(), int(RANK_SHARE * len(matrix))
    )
    filters = [vectors * (BETA * values**2).exp() @ vectors.T for vectors in (left, right)]
    tables = [torch.nn.init.xavier_normal_(torch.empty(size, 64)).requires_grad_() for size in matrix.shape]
    optimiser = torch.optim.SGD(tables, LEARNING_RATE)

    def embed_nodes(side, nodes):
        rows = filters[side][nodes]
        return (rows * (torch.rand_like(rows) >= DROPOUT)) @ tables[side]

    edges = torch.multinomial(1 / matrix.sum(1)[users], len(users), replacement=True)
    start_time = time.perf_counter()
    for batch in edges.split(BATCH_SIZE):
        user, positive_item, negative_item = (
            embed_nodes(0, users[batch]),
            embed_nodes(1, items[batch]),
            embed_nodes(1, torch.randint(matrix.shape[1], batch.shape)),
        )
        negative = (user * negative_item).sum(1)
        weight = 1 - torch.log10(1 - negative.detach().sigmoid().clamp(max=0.99))
        loss = softplus(weight * negative - (user * positive_item).sum(1)) + PENALTY * (
            user**2 + positive_item**2 + negative_item**2
        ).sum(1)
        optimiser.zero_grad()
        loss.mean().backward()
        optimiser.step()
    return time.perf_counter() - start_time


if __name__ == "__main__":
    record = run_pipeline(get_dataset_path(DATASET_NAME), "gde").output
    scores = "{capped_recall:.4f} / {ndcg:.4f}".format(
        **score_lists(read_recommendations(record["release"]), get_dataset_path(DATASET_NAME, "test"))
    )
    first_seconds, refit_seconds = (
        sum_stage_seconds(record, phase, "graph", "train") for phase in ("evaluate", "refit")
    )
    dense_seconds = EPOCHS * (epoch_seconds := time_dense_epoch())
    print_table(
        ["Fit", "Capped Recall@20 / NDCG@20", "Time", "Speed"],
        [
            (f"Dense: {EPOCHS} epochs at {epoch_seconds:.1f} s", "not run to the end", f"{dense_seconds:.0f} s", "1×"),
            ("`gde`: refit", scores, f"{refit_seconds:.1f} s", f"{dense_seconds / refit_seconds:.0f}×"),
            (
                "`gde`: first fit with its search, and refit",
                scores,
                f"{first_seconds + refit_seconds:.1f} s",
                f"{dense_seconds / (first_seconds + refit_seconds):.0f}×",
            ),
        ],
    )
