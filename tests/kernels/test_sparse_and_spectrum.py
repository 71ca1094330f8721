import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.core.graph import Graph
from recpipe.evaluation.smoothing import compute_cosine_moments
from recpipe.kernels import spectrum as spectrum_module
from recpipe.kernels.normalisation import build_normalised_adjacency, normalise_by_degree
from recpipe.kernels.propagation import propagate_embeddings
from recpipe.kernels.spectrum import compute_high_frequency_vectors, compute_spectrum
from tests.support import TOY, make_graph, make_random_matrix, normalise_dense, to_dense


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("seed", range(5))
def test_sparse_operations_equal_dense_ones(seed):
    matrix = make_random_matrix(seed, density=0.08)
    sparse, block, rows = make_graph(matrix).positive_matrix, torch.randn(30, 7), torch.tensor([5, 0, 5, 39])
    assert_allclose(sparse @ block, matrix @ block.numpy(), atol=1e-5)
    assert_allclose(to_dense(sparse.T), matrix.T)
    assert_allclose(to_dense(sparse.select_rows(rows)), matrix[rows])
    assert_allclose(sparse.contains_pairs(torch.arange(40)[:, None], torch.arange(30)), matrix)
    assert_allclose(to_dense(normalise_by_degree(sparse, 3)), normalise_dense(matrix, 3), atol=1e-6)


def test_self_loop_operator_has_the_expected_entries():
    operator = to_dense(build_normalised_adjacency(make_graph(TOY).positive_matrix, self_loops=True))
    assert_allclose([operator[0, 0], operator[0, 5]], [1 / 3, 15**-0.5], rtol=1e-6)
    assert_allclose(operator, operator.T)


def test_an_isolated_node_leaves_the_operator_finite():
    assert np.isfinite(to_dense(build_normalised_adjacency(make_graph(np.pad(TOY, (0, 1))).positive_matrix))).all()


@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e6])
def test_half_precision_propagation_matches_float64_at_any_scale(scale):
    operator = build_normalised_adjacency(make_graph(make_random_matrix(0)).positive_matrix)
    mean = sum(np.linalg.matrix_power(to_dense(operator), hop) for hop in range(4)) / 4
    start, output_gradient = (scale * torch.randn(70, 8)).requires_grad_(), scale * torch.randn(70, 8)
    result = propagate_embeddings(operator, start, 3, average=True)
    result.backward(output_gradient)
    assert_allclose(result.detach(), mean @ start.detach().numpy(), atol=3e-3 * scale)
    assert_allclose(start.grad, mean @ output_gradient.numpy(), atol=3e-3 * scale)


def test_large_graph_stays_sparse_and_pair_keys_do_not_overflow():
    users, items = torch.tensor([0, 999_999]), torch.tensor([299_999, 299_999])
    graph = Graph(1_000_000, 300_000, users, items, torch.ones(2), torch.ones(2), torch.ones(2, dtype=torch.bool))
    assert len(build_normalised_adjacency(graph.positive_matrix).values) == 4
    wrapped = divmod((999_999 * 300_000 + 299_999) % 2**32, 300_000)
    assert graph.seen_matrix.contains_pairs(*torch.tensor([[999_999, 299_999], wrapped]).T).tolist() == [True, False]


def test_toy_spectrum_has_exactly_the_expected_eigenvalues():
    assert_allclose(
        compute_spectrum(make_graph(TOY).positive_matrix, 64).values, [1, 0.633940, 0.202097, 0.108408], atol=1e-5
    )


@pytest.mark.parametrize("shape", [(60, 35), (35, 60)])
@pytest.mark.parametrize("damping", [0, 10])
def test_spectrum_equals_the_dense_svd(shape, damping):
    matrix = make_random_matrix(1, *shape)
    spectrum = compute_spectrum(make_graph(matrix).positive_matrix, 5, damping)
    left, values, right = np.linalg.svd(normalise_dense(matrix, damping))
    assert_allclose(spectrum.values, values[:5] ** 2, rtol=1e-4)
    assert_allclose(
        spectrum.users * spectrum.values.sqrt() @ spectrum.items.T, left[:, :5] * values[:5] @ right[:5], atol=1e-4
    )


def test_truncated_spectrum_finds_the_structure_of_a_graph_larger_than_its_block():
    rng = np.random.default_rng(0)
    matrix = (rng.random((400, 300)) < np.where(np.arange(400)[:, None] % 6 == np.arange(300) % 6, 0.4, 0.01)) * 1.0
    spectrum = compute_spectrum(make_graph(matrix).positive_matrix, 6)
    assert_allclose(spectrum.values, np.linalg.svd(normalise_dense(matrix))[1][:6] ** 2, rtol=1e-3)


def test_each_component_has_its_own_unit_eigenvalue():
    spectrum = compute_spectrum(make_graph(np.kron(np.eye(3), TOY)).positive_matrix, 4)
    assert_allclose(spectrum.values, [1, 1, 1, 0.633940], atol=1e-4)


def test_rank_is_capped_by_memory(monkeypatch):
    monkeypatch.setattr(spectrum_module, "MAX_VECTOR_BYTES", 4 * 70 * 6)
    assert compute_spectrum(make_graph(make_random_matrix(0)).positive_matrix, 20).rank == 6


def test_high_frequency_vectors_are_orthonormal_and_orthogonal_to_low_frequency_vectors():
    positive_matrix = make_graph(make_random_matrix(2, 80, 50)).positive_matrix
    low_frequency = compute_spectrum(positive_matrix, 10)
    high_frequency, values = compute_high_frequency_vectors(
        normalise_by_degree(positive_matrix), low_frequency.users, float(low_frequency.values[-1]), 6
    )
    assert_allclose(high_frequency.T @ high_frequency, np.eye(6), atol=1e-4)
    assert_allclose(low_frequency.users.T @ high_frequency, 0, atol=1e-4)
    assert values.max() < low_frequency.values[-1] / 10


def test_smoothing_diagnostic_equals_brute_force():
    vectors = torch.randn(12, 5) + 0.5
    cosines = [float(torch.cosine_similarity(a, b, dim=0)) for a, b in itertools.combinations(vectors, 2)]
    assert_allclose(
        compute_cosine_moments(torch.cat([vectors, torch.zeros(2, 5)])), [np.mean(cosines), np.var(cosines)], atol=1e-6
    )


@pytest.mark.parametrize("width", [1, 32, 64, 70, 96, 128])
@pytest.mark.parametrize("min_compiled_entries", [0, 10**9])
def test_half_precision_products_equal_the_dense_ones(width, min_compiled_entries, monkeypatch):
    monkeypatch.setattr("recpipe.kernels.sparse._MIN_COMPILED_ENTRIES", min_compiled_entries)
    monkeypatch.setattr("recpipe.kernels.half_precision._TASK_LINES", 50)
    rng = np.random.default_rng(width)
    matrix = make_random_matrix(width, 60, 45) * rng.random((60, 45))
    matrix[[0, 1, 30, 59]], matrix[7] = 0, 1  # empty rows at both ends, and one longer than a task
    graph = make_graph(matrix, rated=True)
    sparse = replace(graph.seen_matrix, values=graph.ratings)
    table, addend = (torch.tensor(rng.normal(size=(rows, width))).half() for rows in (45, 60))
    expected, scale = matrix @ table.double().numpy(), torch.rand(60, 1)
    assert (sparse @ table).dtype == torch.half and sparse.multiply_dense(table, scale=scale).dtype == torch.float32
    assert_allclose(sparse @ table, expected, atol=0.01)
    assert_allclose(sparse.multiply_dense(table, addend), expected + addend.numpy(), atol=0.02)
    assert_allclose(sparse.multiply_dense(table, addend, scale), (expected + addend.numpy()) * scale.numpy(), atol=0.02)
    assert_allclose(sparse.multiply_dense(table, scale=torch.tensor(0.5)), expected / 2, atol=0.01)
    assert torch.equal((sparse @ table)[:, :1], sparse @ table[:, :1]) or min_compiled_entries
