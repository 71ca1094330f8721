"""LGCF's subgraph extraction against SciPy, and a whole run against LightGCN's.

`python -m benchmarks.papers.lgcf_speed [extraction] [runs]`
"""

import sys
import time

import polars as pl
import torch
from scipy import sparse

from benchmarks.support.commands import run_pipeline
from benchmarks.support.datasets import PAIR, get_dataset_path
from benchmarks.support.output import print_table
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.threads import map_batches
from recpipe.models.lgcf.settings import LGCFSettings
from recpipe.models.lgcf.subgraphs import SubgraphExtractor
from tests.subgraph_oracle import build_bipartite_graph, extract_reference_subgraph

PAIR_COUNT, SCIPY_PAIR_COUNT, BATCH_SIZE = 200_000, 2000, 512


def measure_extraction(name: str) -> tuple[str, ...]:
    """Time positive pairs, whose subgraphs are the densest and so the slowest to extract."""
    edges = pl.read_parquet(get_dataset_path(name)).select(pl.col(PAIR).rank("dense") - 1).sort(PAIR)
    users, items = (torch.tensor(edges[side].to_numpy().astype("i8")) for side in PAIR)
    positive_matrix = SparseMatrix.from_coordinates(users, items, None, (int(users.max()) + 1, int(items.max()) + 1))
    graph = build_bipartite_graph(
        sparse.csr_array(
            (positive_matrix.values, positive_matrix.columns, positive_matrix.offsets), shape=positive_matrix.shape
        )
    )
    settings = LGCFSettings(name="lgcf")
    extractor = SubgraphExtractor(positive_matrix, settings.steps, settings.restart)
    sampled_edges = torch.randint(len(users), (PAIR_COUNT,), generator=torch.Generator().manual_seed(0))

    def sum_subgraph_labels(batch: torch.Tensor) -> torch.Tensor:
        return extractor.extract_subgraphs(users[batch], items[batch], seed=0).labels.sum()

    expected, labels = sum_subgraph_labels(sampled_edges[:SCIPY_PAIR_COUNT]), 0  # also compiles the loops
    start_time = time.process_time()
    for user, item in torch.stack([users, items + positive_matrix.shape[0]], 1)[
        sampled_edges[:SCIPY_PAIR_COUNT]
    ].tolist():
        labels += extract_reference_subgraph(graph, user, item, item, settings.steps, settings.restart, seed=0)[1].sum()
    scipy_seconds = (time.process_time() - start_time) / SCIPY_PAIR_COUNT
    assert labels == expected

    start_time = time.process_time()
    list(map(sum_subgraph_labels, sampled_edges.split(BATCH_SIZE)))
    serial_seconds, start_time = (time.process_time() - start_time) / PAIR_COUNT, time.perf_counter()
    list(map_batches(sum_subgraph_labels, sampled_edges.split(BATCH_SIZE)))
    parallel_seconds = (time.perf_counter() - start_time) / PAIR_COUNT
    return (
        f"`{name}`",
        f"{scipy_seconds * 1e6:.0f}",
        *(f"{seconds * 1e6:.1f} ({scipy_seconds / seconds:.0f}×)" for seconds in (serial_seconds, parallel_seconds)),
    )


if __name__ == "__main__":
    parts = sys.argv[1:] or ["extraction", "runs"]
    if "extraction" in parts:
        header = ["µs per pair", "SciPy", "recpipe, one core", f"recpipe, {torch.get_num_threads()} cores"]
        print_table(header, map(measure_extraction, ["yelp-sparse", "ml-100k-u1"]))
    if "runs" in parts:
        cases = ("lightgcn", "gowalla"), ("lgcf", "yelp-sparse")
        results = {f"`{model}` on `{name}`": run_pipeline(get_dataset_path(name), model) for model, name in cases}
        reference_seconds = next(iter(results.values())).seconds
        print_table(
            ["Whole run", "Time", "Ratio", "Memory"],
            (
                (
                    label,
                    f"{result.seconds:.0f} s",
                    f"{result.seconds / reference_seconds:.2f}",
                    f"{result.peak_gib:.1f} GiB",
                )
                for label, result in results.items()
            ),
        )
