"""The number of host synchronisations must not grow with the number of batches. Runs on the CPU, and a GPU if any."""

from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from recpipe.cluster.kmeans import find_nearest_centres, seed_centres, update_centres
from recpipe.core.scorer import EmbeddingScorer
from recpipe.kernels import spectrum
from recpipe.ranking.top_k import select_top_k
from tests.support import fit_named_model, make_graph, make_query, make_two_cluster_ratings, move_graph

GRAPH = make_graph(make_two_cluster_ratings(), rated=True)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# Operations whose result, or its shape, depends on values on the device.
SYNCHRONISING_OPERATIONS = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "_unique2",
    "unique_consecutive",
    "bincount",
    "equal",
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def graph(request, monkeypatch):
    monkeypatch.setattr("recpipe.kernels.device.is_on_accelerator", lambda tensor: True)
    return move_graph(GRAPH, request.param)


@contextmanager
def record_host_syncs():
    """Yield a list of the operations that synchronise the host, including those in a backward pass."""
    syncs = []

    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name, kwargs = function.overloadpacket.__name__, kwargs or {}
            is_indexing = name in ("index", "index_put", "index_put_")
            has_boolean_mask = is_indexing and any(index is not None and index.dtype == torch.bool for index in args[1])
            if (
                name in SYNCHRONISING_OPERATIONS
                or has_boolean_mask
                or (name == "repeat_interleave" and not kwargs.get("output_size"))
            ):
                syncs.append(name)
            return function(*args, **kwargs)

    class CopyRecorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if (name := getattr(function, "__name__", "")) in ("tolist", "numpy", "cpu"):
                syncs.append(name)
            return function(*args, **kwargs or {})

    with CopyRecorder(), OperationRecorder():
        yield syncs


def list_host_syncs(function, *arguments, **options):
    function(*arguments, **options)  # warm-up, which fills the graph's cached properties
    with record_host_syncs() as syncs:
        function(*arguments, **options)
    return sorted(syncs)


def test_recorder_detects_each_kind_of_host_sync():
    ones = torch.ones(3, dtype=torch.long)
    syncs = list_host_syncs(lambda: (int(ones.sum()), ones[ones > 0], ones.tolist(), ones.repeat_interleave(ones)))
    assert syncs == ["_local_scalar_dense", "index", "repeat_interleave", "tolist"]


@pytest.mark.parametrize("name", ["lightgcn", "lr-gccf", "gde", "sage", "gcn", "gat", "gin"])
def test_host_syncs_do_not_depend_on_epoch_count(graph, name):
    expected, actual = (
        list_host_syncs(fit_named_model, name, graph, epochs=epochs, temperature=0.2, loss="softmax")
        for epochs in (10, 20)
    )
    assert expected == actual


@pytest.mark.parametrize("loss", ["bpr", "adaptive"])
def test_host_syncs_do_not_depend_on_batch_count(graph, loss):
    expected, actual = (
        list_host_syncs(fit_named_model, "lightgcn", graph, epochs=2, loss=loss, batch_size=size)
        for size in (1024, 128)
    )
    assert expected == actual


def test_host_syncs_do_not_depend_on_fold_count(graph):
    expected, actual = (
        list_host_syncs(fit_named_model, "sage", graph, task="rating", epochs=3, folds=folds) for folds in (2, 8)
    )
    assert expected == actual


def test_host_syncs_do_not_depend_on_user_block_count(graph):
    scorer = EmbeddingScorer(*(torch.randn(size, 8, device=graph.device) for size in graph.shape))
    arguments = (
        scorer,
        make_query(torch.arange(graph.user_count, device=graph.device)),
        1,
        graph.popularity > 0,
        graph.seen_matrix,
    )
    assert list_host_syncs(select_top_k, *arguments, block_size=60) == list_host_syncs(
        select_top_k, *arguments, block_size=7
    )


def test_host_syncs_do_not_depend_on_spectrum_panel_count(graph, monkeypatch):
    expected = list_host_syncs(spectrum.compute_spectrum, graph.positive_matrix, 16)
    monkeypatch.setattr(spectrum, "_PANEL_WIDTH", 4)
    assert list_host_syncs(spectrum.compute_spectrum, graph.positive_matrix, 16) == expected


def test_k_means_initialisation_and_step_have_no_host_sync(graph):
    points = torch.randn(500, 8, device=graph.device)
    assert list_host_syncs(lambda: update_centres(points, seed_centres(points, 5, 3))) == []


@needs_gpu
def test_gpu_and_cpu_return_equal_spectra_lists_and_distances():
    generator = torch.Generator().manual_seed(0)
    users, items = (torch.randint(-9, 9, (size, 8), generator=generator).float() for size in GRAPH.shape)

    def compute_results(device):
        graph, scorer = move_graph(GRAPH, device), EmbeddingScorer(users.to(device), items.to(device))
        lists = select_top_k(
            scorer,
            make_query(torch.arange(graph.user_count, device=device)),
            10,
            graph.popularity > 0,
            graph.seen_matrix,
        )
        values = spectrum.compute_spectrum(graph.positive_matrix, 2).values
        return *lists, values, find_nearest_centres(scorer.user_vectors, scorer.item_vectors[None, :5])[0]

    assert_close(compute_results("cuda"), compute_results("cpu"), check_device=False, atol=1e-3, rtol=0)
