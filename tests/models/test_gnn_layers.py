"""The layers against dense formulas and against PyTorch Geometric's own message passing."""

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv

from recpipe.kernels.message_graph import MessageGraph
from recpipe.kernels.runtime import seed_torch
from recpipe.models.gnn import layers as gnn_layers
from recpipe.models.gnn.layers import GAT, GCN, GIN, SAGE, SELF_WEIGHT
from tests.support import make_random_matrix

DIM = 6
SEEN = torch.tensor(np.pad(make_random_matrix(0, 9, 7, 0.4), (0, 1)), dtype=torch.float32)  # with isolated nodes
RATED = SEEN * torch.linspace(-2, 2, SEEN.numel()).view_as(SEEN)
USERS, ITEMS = SEEN.nonzero().T


def build_adjacency(matrix):
    return torch.block_diag(matrix, matrix.T).roll(len(matrix), 1)


A, Z = build_adjacency(SEEN), build_adjacency(RATED)
DEGREE = A.sum(1, keepdim=True)


def build_message_graph(*channels, keep=slice(None)):
    weights = torch.stack([channel[USERS, ITEMS][keep] for channel in channels])
    return MessageGraph.from_edges(USERS[keep], ITEMS[keep], weights, SEEN.shape)


@pytest.fixture(autouse=True)
def _seed_generator():
    with seed_torch(0):
        yield


def compute_dense_sage(layer, x):
    return layer.lin_l(torch.cat([A @ x, Z @ x], 1)) / DEGREE.clamp(min=1).sqrt() + SELF_WEIGHT * layer.lin_r(x)


def compute_dense_gcn(layer, x):
    unrated, rated = (layer.lin(x) / (DEGREE + 1).sqrt()).chunk(2, 1)
    return (A @ unrated + Z @ rated + SELF_WEIGHT * unrated) / (DEGREE + 1).sqrt() * DEGREE.mean().sqrt()


def compute_dense_gat(layer, x):
    total, eye = 0, torch.eye(len(x))
    for head, (messages, channel) in enumerate(zip(layer.lin(x).chunk(2, 1), (A, Z), strict=True)):
        logits = leaky_relu((messages @ layer.att_dst[0, head])[:, None] + messages @ layer.att_src[0, head], 0.2)
        total = (
            total + logits.masked_fill(A + eye == 0, -torch.inf).softmax(1) * (channel + SELF_WEIGHT * eye) @ messages
        )
    return total * DEGREE.mean().sqrt()


def compute_dense_gin(layer, x):
    return layer.nn(SELF_WEIGHT * x + layer.lin(torch.cat([A @ x, Z @ x], 1))) / (DEGREE + 1).sqrt()


@pytest.mark.parametrize(
    ("kind", "formula"),
    [(SAGE, compute_dense_sage), (GCN, compute_dense_gcn), (GAT, compute_dense_gat), (GIN, compute_dense_gin)],
)
def test_a_layer_and_its_gradients_equal_the_dense_formula(kind, formula):
    layer, links = kind(DIM, 2), build_message_graph(SEEN, RATED)
    x, direction = torch.randn(len(A), DIM, requires_grad=True), torch.randn(len(A), DIM)
    with torch.no_grad():
        for weights in layer.parameters():
            weights.normal_(std=0.4)
        assert_close(layer(x, links), formula(layer, x), atol=1e-4, rtol=1e-4)
    inputs = [x, *layer.parameters()]
    actual, expected = (torch.autograd.grad(out, inputs, direction) for out in (layer(x, links), formula(layer, x)))
    assert_close(actual, expected, atol=0.03, rtol=0.01)  # training runs in half precision


@torch.no_grad()
def test_layers_equal_pytorch_geometrics_up_to_scale(monkeypatch):
    monkeypatch.setattr(gnn_layers, "SELF_WEIGHT", 1.0)
    x, edges, links, gain = torch.randn(len(A), DIM), A.nonzero().T, build_message_graph(SEEN), DEGREE.mean().sqrt()
    for ours, stock in ((GCN(DIM, 1), GCNConv(DIM, DIM, bias=False)), (GAT(DIM, 1), GATConv(DIM, DIM, bias=False))):
        stock.load_state_dict(ours.state_dict())
        assert_close(ours(x, links), gain * stock(x, edges))

    ours, stock = SAGE(DIM, 1, mean=True), SAGEConv(DIM, DIM, bias=False)
    stock.load_state_dict(ours.state_dict())
    assert_close(ours(x, links), stock((gain * x, x), edges))

    ours = GIN(DIM, 1)
    assert_close(ours(x, links), GINConv(ours.nn)((ours.lin(x), x), edges) / (DEGREE + 1).sqrt())


@pytest.mark.parametrize("kind", [SAGE, GCN, GAT, GIN])
@torch.no_grad()
def test_a_masked_edge_is_absent_in_both_directions(kind):
    layer, x, hidden = kind(DIM, 2), torch.randn(len(A), DIM), torch.arange(len(USERS)) % 3 == 0
    masked = build_message_graph(SEEN, RATED).mask_edges(hidden.nonzero().squeeze(1))
    assert_close(layer(x, masked), layer(x, build_message_graph(SEEN, RATED, keep=~hidden)))


def test_sampling_keeps_about_that_many_neighbours_and_the_expected_sum():
    links = build_message_graph(SEEN)
    draws = torch.stack([links.sample_neighbours(2).weights[0] for _ in range(2000)])
    heard = torch.zeros(len(A)).index_add_(0, links.pattern.rows, (draws > 0).float().mean(0))
    assert_close(heard, DEGREE[:, 0].clamp(max=2), atol=0.1, rtol=0)
    assert_close(draws.mean(0), links.weights[0], atol=0.15, rtol=0)


@torch.no_grad()
def test_only_training_samples_neighbours():
    layer, x, links = SAGE(DIM, 2, neighbours=1), torch.randn(len(A), DIM), build_message_graph(SEEN, RATED)
    assert not torch.allclose(layer.train()(x, links), compute_dense_sage(layer, x), atol=0.01)
    assert_close(layer.eval()(x, links), compute_dense_sage(layer, x))


def test_a_hub_does_not_overflow_half_precision():
    user_count = 100_000
    links = MessageGraph.from_edges(
        torch.arange(user_count), torch.zeros(user_count, dtype=torch.long), torch.ones(1, user_count), (user_count, 1)
    )
    sums = links.aggregate_messages(links.weights[0], torch.ones(user_count + 1, 1, requires_grad=True))
    assert float(sums[-1].detach()) == pytest.approx(user_count, rel=0.01)
