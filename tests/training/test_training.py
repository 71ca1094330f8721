import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from recpipe.base.errors import TrainingError, UsageError
from recpipe.kernels import pair_products
from recpipe.kernels.runtime import choose_device, seed_torch
from recpipe.training import softmax
from recpipe.training.context import hill_climb
from recpipe.training.loop import train_network
from recpipe.training.pairwise import TripleSampler, compute_hardness_weight, compute_pairwise_loss
from recpipe.training.settings import TrainingSettings
from tests.support import make_graph, make_random_matrix


@pytest.mark.parametrize("scales", [None, torch.linspace(0.5, 1, 41)])
@pytest.mark.parametrize(("negatives", "chunk"), [(100, 2**19), (7, 2**19), (7, 1)])
def test_softmax_loss_and_gradient_equal_autograd_on_the_plain_formula(negatives, chunk, scales, monkeypatch, branch):
    monkeypatch.setattr(softmax, "_CHUNK_SCORES", chunk)
    matrix = make_random_matrix(0, 41, 30)
    matrix[0], matrix[1] = 0, 1  # one user without positives, one without negatives
    positives = torch.tensor(matrix, dtype=torch.float32)
    loss = softmax.SoftmaxLoss(make_graph(matrix).positive_matrix, negatives, user_balance=0.5)
    ours, theirs = (torch.randn(71, 6, generator=torch.Generator().manual_seed(0)).requires_grad_() for _ in range(2))
    with seed_torch(0):
        value = loss(ours, 0.3, scales)
    with seed_torch(0):
        dealt = softmax._partition_items(loss.items, loss.group_count, 30)[0]
    is_negative = torch.zeros(41, 30, dtype=torch.bool)
    for group, items in enumerate(dealt):
        is_negative[group :: len(dealt), items[items >= 0]] = True
    assert sorted(dealt[dealt >= 0].tolist()) == list(range(30))
    is_negative &= positives == 0

    logits = normalize(theirs[:41]) @ normalize(theirs[41:]).T / 0.3 * (1 if scales is None else scales[:, None])
    weights = positives / positives.sum(1, keepdim=True).clamp(min=1).sqrt()
    log_partition = logits.masked_fill(~is_negative, -1e9).logsumexp(1, keepdim=True) * is_negative.any(1, keepdim=True)
    expected = (weights * (log_partition - logits)).sum() / weights.sum()
    (2 * value + 2 * expected).backward()
    assert value.item() == pytest.approx(expected.item(), abs=2e-3)
    torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-4, rtol=1e-2)


def test_pair_products_and_their_gradient_equal_plain_indexing(monkeypatch):
    monkeypatch.setattr(pair_products, "_BLOCK_FLOATS", 21)
    with seed_torch(0):
        vectors, left, right = (
            torch.randn(9, 3).double().requires_grad_(),
            torch.randint(9, (20,)),
            torch.randint(9, (2, 20)),
        )
    for negative_items in (right, right[0]):
        torch.testing.assert_close(
            pair_products.compute_pair_products(vectors, left, negative_items),
            (vectors[left] * vectors[negative_items]).sum(-1),
        )
        assert torch.autograd.gradcheck(pair_products.compute_pair_products, (vectors, left, negative_items))


def test_steps_in_an_epoch_stop_growing_with_the_edges_unless_the_batch_is_fixed():
    def count_steps(edges, **settings):
        size, total = TrainingSettings(name="toy", **settings).get_batch_sizes(edges)
        return len(range(0, total, size))

    assert [count_steps(edges) for edges in (10, 600_000, 6_000_001, 10**9)] == [1, 16, 16, 16]
    assert count_steps(10**6, negatives=8) == 16 and count_steps(10**6, batch_size=1000) == 1000


def test_bpr_stays_finite_at_huge_gaps():
    gap = torch.tensor([1000.0, -1000.0], requires_grad=True)
    loss = compute_pairwise_loss(gap, torch.zeros(2))
    loss.backward()
    assert (loss.item(), gap.grad.tolist()) == (500, [0, -0.5])


def test_adaptive_weight_has_its_known_values_and_takes_no_gradient():
    assert compute_hardness_weight(torch.tensor([0.0, 10.0])).tolist() == pytest.approx([1.30103, 3], abs=1e-4)
    negative = torch.ones(1, requires_grad=True)
    compute_pairwise_loss(torch.zeros(1), negative, adaptive=True).backward()
    weight = compute_hardness_weight(torch.ones(1))
    torch.testing.assert_close(negative.grad, weight * weight.sigmoid())


@pytest.mark.parametrize("seed", range(3))
def test_negatives_are_uniform_over_the_users_non_positive_items(seed):
    matrix = make_random_matrix(seed, 6, 9, density=0.5)
    matrix[:, 0], matrix[2] = 1, 1
    triples = TripleSampler(make_graph(matrix).positive_matrix, user_balance=1)
    with seed_torch(seed):
        users, positive_items, negative_items = triples.sample_triples(100_000)
    counts = np.zeros(matrix.shape)
    np.add.at(counts, (users, negative_items), 1)
    free = 1 - matrix
    assert matrix[users, positive_items].all() and not counts[matrix > 0].any()
    assert triples.users_without_negatives == 1
    np.testing.assert_allclose(counts / 20_000, free / np.maximum(free.sum(1, keepdims=True), 1), atol=0.02)


def test_sampling_terminates_when_no_user_has_a_negative():
    assert list(TripleSampler(make_graph(np.ones((3, 3))).positive_matrix, 0).iterate_batches(8, 1)) == []


def train_scalar(**options):
    """Train one weight from 0 towards 10."""
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    settings = TrainingSettings(name="toy", epochs=100, learning_rate=0.1, patience=2)
    if options.pop("judged", False):
        options["compute_metric"] = lambda: -abs(network.weight.item() - 2)
    return network, train_network(network, lambda: [(network.weight.sum() - 10).abs()], settings, **options)


def test_training_stops_early_restores_the_best_weights_and_a_refit_reproduces_them():
    network, trained = train_scalar(judged=True)
    assert (trained.epochs, len(trained.history)) == (20, 40)
    assert network.weight.item() == pytest.approx(2, abs=0.1)
    assert train_scalar(stop_after=trained.epochs)[0].weight.item() == network.weight.item()


def test_a_dip_within_the_tolerance_does_not_stop_training():
    checks = iter([1.0] + [0.99] * 4 + [0.9] * 5)
    assert train_scalar(compute_metric=lambda: next(checks), tolerance=0.02)[1].epochs == 50


def test_a_loss_that_is_not_finite_names_the_model_the_epoch_and_the_remedy():
    network, factors = torch.nn.Linear(1, 1), iter([1, 1, torch.nan, 1, 1, 1])
    with pytest.raises(TrainingError, match=r"toy diverged.*epoch 3.*model.learning_rate"):
        train_network(network, lambda: [network.weight.sum() * next(factors)], TrainingSettings(name="toy"))


@pytest.mark.parametrize(("peak", "tried"), [(5, [3, 4, 5, 6]), (1, [3, 4, 2, 1, 0]), (3, [3, 4, 2])])
def test_hill_climb_finds_the_maximum_without_evaluating_a_value_twice(peak, tried):
    calls = []
    assert hill_climb(range(8), 3.2, lambda grid_value: calls.append(grid_value) or -abs(grid_value - peak)) == peak
    assert calls == tried


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_rejected_without_a_gpu():
    assert choose_device("auto").type == "cpu"
    with pytest.raises(UsageError, match="no GPU"):
        choose_device("cuda")
