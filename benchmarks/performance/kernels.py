"""Each kernel against the hardware limits and its bare matrix products.

`python -m benchmarks.performance.kernels [SIZE...]`
"""

import sys
import time
from functools import partial

import polars as pl
import torch
from torch.nn.functional import embedding_bag, normalize

from benchmarks.support.output import print_table
from benchmarks.support.ratings import build_rating_graph
from benchmarks.support.synthetic import SIZES, generate_events
from recpipe.cluster.kmeans import compute_min_distances
from recpipe.core.dataset import Dataset
from recpipe.core.scorer import EmbeddingScorer
from recpipe.evaluation.holdout import sample_rows
from recpipe.kernels.runtime import seed_torch
from recpipe.kernels.spectrum import compute_spectrum
from recpipe.models.lightgcn.model import LightGCN
from recpipe.models.lightgcn.settings import LightGCNSettings
from recpipe.ranking.lists import recommend_items
from recpipe.training.ranking import build_objective

DIM, HOPS, NEGATIVES, K = 64, 3, 256, 50
RANKED_PAIRS = 4e9  # users are sampled down to this many pairs
ROUNDS = 5


def measure_min_seconds(*functions):
    """Return each function's minimum time. The calls are interleaved, so that system load affects all equally."""
    min_seconds = [float("inf")] * len(functions)
    for _ in range(ROUNDS + 1):
        for index, function in enumerate(functions):
            start_time = time.perf_counter()
            function()
            min_seconds[index] = min(min_seconds[index], time.perf_counter() - start_time)
    return min_seconds


def measure_machine_limits():
    """Return the floating-point operations per second, and the bytes read from memory per second."""
    square, long = torch.randn(3072, 3072), torch.ones(2**27)
    product, read = measure_min_seconds(lambda: square @ square, lambda: long.sum())
    return 2 * len(square) ** 3 / product, 4 * len(long) / read


def build_shop_graph(size):
    return build_rating_graph(
        pl.DataFrame(generate_events(SIZES[size], seed=1)).with_columns(rating=pl.lit(None, pl.Float64))
    )[1]


def build_training_step(graph, loss, initial_embeddings):
    encoder = LightGCN(graph.positive_matrix, initial_embeddings.clone(), HOPS)
    losses = build_objective(encoder, LightGCNSettings(name="lightgcn", loss=loss), graph.positive_matrix)
    optimiser = torch.optim.Adam(encoder.parameters(), lr=0.015, fused=True)

    def run_step():
        next(losses(0.14)).backward()
        optimiser.step()
        encoder.zero_grad()

    return encoder, run_step


def measure_kernels(size, flops, bandwidth):
    graph = build_shop_graph(size)
    initial_embeddings = 0.1 * compute_spectrum(graph.positive_matrix, DIM, 15.0).get_embeddings(DIM)
    encoder, softmax_step = build_training_step(graph, "softmax", initial_embeddings)
    operator, (users, items), half = encoder.operator, initial_embeddings.split(graph.shape), initial_embeddings.half()

    # torch's fastest sparse kernel, in each precision.
    bag = partial(embedding_bag, operator.columns, offsets=operator.offsets, mode="sum", include_last_offset=True)
    bare = [
        partial(bag, table, per_sample_weights=operator.values.to(table.dtype)) for table in (half, initial_embeddings)
    ]

    def multiply_negatives():
        """The softmax's three dense products, in blocks that stay in cache."""
        for block in users.split(2048):
            logits = block @ items[:NEGATIVES].T
            logits @ items[:NEGATIVES], logits.T @ block

    # Forward and backward passes, plus one hop for the softmax's positive term.
    step, dense, hop, single = measure_min_seconds(softmax_step, multiply_negatives, *bare)
    softmax_hops = 2 * HOPS + 1
    yield "Softmax step", f"{step * 1e3:.0f} ms"
    yield "  against its bare products, in the same precision", f"{step / (softmax_hops * hop + dense):.2f}×"
    yield "  against them all in float32", f"{step / (softmax_hops * single + dense):.2f}×"
    step, hop, single = measure_min_seconds(build_training_step(graph, "bpr", initial_embeddings)[1], *bare)
    yield "BPR step", f"{step * 1e3:.0f} ms"
    yield "  against its bare products, in the same precision", f"{step / (2 * HOPS * hop):.2f}×"
    yield "  against them all in float32", f"{step / (2 * HOPS * single):.2f}×"
    hop_seconds, hop = measure_min_seconds(lambda: operator @ half, bare[0])
    byte_count = len(operator.values) * (2 * DIM + 12) + 2 * half.numel()
    yield "One hop", f"{hop_seconds * 1e3:.1f} ms"
    yield "  against the bare one", f"{hop_seconds / hop:.2f}×"
    yield "  bytes moved, against memory bandwidth", f"{byte_count / hop_seconds / bandwidth:.0%}"
    yield "The softmax's dense products, against the peak", f"{6 * len(users) * NEGATIVES * DIM / dense / flops:.0%}"

    with torch.no_grad():
        model = EmbeddingScorer(*normalize(encoder()).split(graph.shape))
    sampled_users = sample_rows(torch.arange(graph.user_count), int(RANKED_PAIRS / graph.item_count))
    pairs, scores = len(sampled_users) * graph.item_count, torch.empty(512, 4096)

    def multiply_blocks():
        """Write into one cache-resident block, which is torch's fastest method."""
        for left in model.user_vectors[sampled_users].split(512):
            for right in model.item_vectors.split(4096):
                torch.mm(left, right.T, out=scores.view(-1)[: len(left) * len(right)].view(len(left), -1))

    ranking, product_seconds = measure_min_seconds(
        lambda: recommend_items(model, Dataset.from_graph(graph), sampled_users, K, graph.seen_matrix), multiply_blocks
    )
    yield f"Top {K}, per user-item pair", f"{ranking / pairs * 1e9:.2f} ns"
    yield "  against its bare product", f"{ranking / product_seconds:.2f}×"
    yield "  against the peak", f"{2 * DIM * pairs / ranking / flops:.0%}"
    centres, points = torch.randn(20, 16, DIM), users[:4000]
    (seconds,) = measure_min_seconds(lambda: compute_min_distances(points, centres))
    yield (
        "Scoring a generation of centres, against the peak",
        f"{2 * len(points) * centres.numel() / seconds / flops:.0%}",
    )


if __name__ == "__main__":
    sizes = sys.argv[1:] or ["small", "medium", "large"]
    with seed_torch(0):
        flops, bandwidth = measure_machine_limits()
        print(f"Peak: {flops / 1e9:.0f} GFLOP/s in float32. Memory is read at {bandwidth / 1e9:.0f} GB/s.")
        columns = [list(measure_kernels(size, flops, bandwidth)) for size in sizes]
    print_table(["Kernel", *sizes], ([row[0][0], *(cell for _, cell in row)] for row in zip(*columns, strict=True)))
