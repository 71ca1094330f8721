from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import ValidationError
from torch_geometric.nn import GCNConv

from recpipe.base.errors import UsageError
from recpipe.core.scorer import EmbeddingScorer, ItemScorer
from recpipe.kernels.runtime import seed_torch
from recpipe.models.lgcf import model
from recpipe.models.lgcf.head import Candidates, fit_head
from recpipe.models.lgcf.network import SubgraphNetwork
from recpipe.models.lgcf.settings import LGCFSettings
from recpipe.models.lgcf.subgraph_loops import compute_double_radius_label
from recpipe.models.lgcf.subgraphs import SubgraphExtractor
from recpipe.training.context import FitContext
from tests.subgraph_oracle import build_bipartite_graph, extract_reference_subgraph, get_neighbours
from tests.support import (
    TOY,
    make_dataset,
    make_graph,
    make_query,
    make_random_matrix,
    make_two_cluster_ratings,
    make_validation,
    normalise_dense,
    score_all_users,
    split_matrix,
    to_dense,
)

LIKES, HELD = split_matrix((make_two_cluster_ratings() > 3).astype(float), share=0.4)
TRAIN, VALID = make_graph(LIKES), make_graph(HELD)
NOISE = EmbeddingScorer(
    *torch.randn(sum(TRAIN.shape), 8, generator=torch.Generator().manual_seed(0)).split(TRAIN.shape)
)
every_variant = pytest.mark.parametrize("variant", ["plain", "emb", "ens"])


def fit_lgcf(graph=TRAIN, scorer=NOISE, hyperparameters=None, **settings):
    validation = None if hyperparameters else make_validation(TRAIN, VALID)
    with seed_torch(0):
        context = FitContext(
            validation=validation, selected_hyperparameters=hyperparameters or {}, dependencies=[scorer]
        )
        return model.fit_model(LGCFSettings(name="lgcf", **settings), make_dataset(graph), context)


@cache
def fit_cached_variant(variant):
    return fit_lgcf(variant=variant, batch_size=128)


def sample_pairs(count, shape=TRAIN.shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(size, (count,), generator=generator) for size in shape]


@contextmanager
def limit_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(before)


def test_double_radius_labels():
    assert [compute_double_radius_label(*radii) for radii in [(1, 2), (1, 4), (2, 3), (3, 2), (-1, 2), (0, 0)]] == [
        3,
        6,
        7,
        7,
        0,
        1,
    ]


def test_the_toy_graph_is_labelled_as_by_hand():
    batch = SubgraphExtractor(make_graph(TOY).positive_matrix, 500, 0.05).extract_subgraphs(
        torch.tensor([0]), torch.tensor([0]), seed=0
    )
    assert batch.labels[batch.nodes.argsort()].tolist() == [1, 6, 3, 7, 0, 1, 3, 7, 13]


def make_matrix_with_hubs():
    matrix = make_random_matrix(2, 10, 600, density=0.01)
    matrix[:3, :550] = 1  # rows long enough to be searched, not scanned
    return matrix


@pytest.mark.parametrize(
    ("matrix", "steps", "restart"),
    [
        (make_random_matrix(0, density=0.06), 30, 0.2),
        (make_random_matrix(1, density=0.9), 60, 0.0),  # exceeds the kernel's initial edge capacity
        (make_matrix_with_hubs(), 8, 0.4),
        (np.pad(TOY, 1), 1, 0.5),
    ],
)
def test_extraction_matches_scipy(matrix, steps, restart):
    n_users, graph = len(matrix), build_bipartite_graph(matrix)
    users, items = sample_pairs(40, matrix.shape)
    # As in training, half the non-edge pairs mask one of the user's positives.
    is_negative = torch.tensor(matrix[users, items] == 0) & (torch.arange(40) % 2 == 0)
    hidden = torch.tensor(matrix.argmax(1))[users].where(is_negative, items)
    batch = SubgraphExtractor(make_graph(matrix).positive_matrix, steps, restart).extract_subgraphs(
        users, items, 7, hidden
    )
    links = to_dense(batch.adjacency)
    for pair, ends in enumerate(torch.stack([users, items + n_users, hidden + n_users], 1).tolist()):
        nodes, labels, expected = extract_reference_subgraph(graph, *ends, steps, restart, seed=7)
        first, last = batch.starts[pair : pair + 2].tolist()
        order = [first, first + 1, *(first + 2 + batch.nodes[first + 2 : last].argsort()).tolist()]
        assert_array_equal(batch.nodes[order], nodes)
        assert_array_equal(batch.labels[order], labels)
        assert_allclose(links[order][:, order], normalise_dense(expected + np.eye(len(nodes))), atol=1e-6)
        rows = [get_neighbours(graph, node, ends[::2]) for node in nodes]
        assert batch.degrees[order].tolist() == [len(row) for row in rows]
        for profile, row in zip(batch.profiles[pair], rows, strict=False):
            around = [np.log1p(len(get_neighbours(graph, node, ends[::2]))) for node in row]
            assert_allclose(profile, [np.log1p(len(row)), np.mean(around or 0)], atol=1e-5)


def test_a_pair_outside_the_graph_is_rejected():
    with pytest.raises(IndexError):
        SubgraphExtractor(TRAIN.positive_matrix, 5, 0.3).extract_subgraphs(
            torch.tensor([0]), torch.tensor([TRAIN.item_count]), 0
        )


def test_the_network_equals_pytorch_geometrics_gcn_for_any_node_order():
    batch = SubgraphExtractor(TRAIN.positive_matrix, 20, 0.3).extract_subgraphs(*sample_pairs(10), seed=0)
    network = SubgraphNetwork(8, 3, typical=None).requires_grad_(False)
    shuffle = torch.randperm(len(batch.nodes))
    edges = shuffle.argsort()[torch.stack([batch.adjacency.rows, batch.adjacency.columns])]
    x, total = torch.eye(33)[batch.labels.clamp(max=32)[shuffle]], 0
    for layer in network.convolutions:
        stock = GCNConv(x.shape[1], 8, bias=False).requires_grad_(False)
        stock.load_state_dict(layer.state_dict())
        x = stock(x, edges[:, edges[0] != edges[1]]).relu()
        total = total + x
    owner = torch.repeat_interleave(batch.starts.diff())[shuffle]
    assert_allclose(4 * network(batch), torch.zeros(10, 8).index_add(0, owner, total), rtol=1e-4, atol=1e-5)


@every_variant
def test_subgraphs_recover_the_clusters_that_the_backbone_misses(variant):
    validation = make_validation(TRAIN, VALID)
    assert validation.compute_ndcg(fit_cached_variant(variant).scorer) > 1.2 * validation.compute_ndcg(NOISE)


@every_variant
def test_a_score_depends_on_neither_batch_nor_thread_count(variant):
    scorer, (users, items) = fit_cached_variant(variant).scorer, sample_pairs(3000)
    with limit_threads(1):
        whole = scorer.score_pairs(make_query(users), items)
    with limit_threads(3):
        assert_array_equal(scorer.score_pairs(make_query(users), items), whole)
        assert torch.get_num_threads() == 3
    assert_allclose(scorer.score_pairs(make_query(users.flip(0)), items.flip(0)).flip(0), whole, atol=1e-5)
    assert_allclose(
        [scorer.score_pairs(make_query(users[[n]]), items[[n]]).item() for n in range(20)], whole[:20], atol=1e-5
    )


@every_variant
def test_a_score_does_not_depend_on_the_pairs_own_edge(variant):
    scorer = fit_cached_variant(variant).scorer
    for user, item in zip(*sample_pairs(12), strict=True):
        flipped = LIKES.copy()
        flipped[user, item] = 1 - flipped[user, item]
        other = replace(scorer, judge=replace(scorer.judge, likes=make_graph(flipped).positive_matrix))
        asked = make_query(user.repeat(2)), torch.stack([item, (item + 2) % TRAIN.item_count])
        (is_same_cluster, beside), (own_after, beside_after) = scorer.score_pairs(*asked), other.score_pairs(*asked)
        assert own_after.item() == pytest.approx(is_same_cluster.item(), abs=1e-5)
        assert beside_after != beside


@every_variant
def test_a_user_and_an_item_without_edges_are_scored(variant):
    lonely = LIKES.copy()
    lonely[0], lonely[:, 0] = 0, 0
    scorer = fit_lgcf(
        make_graph(lonely), hyperparameters=fit_cached_variant(variant).selected_hyperparameters, variant=variant
    ).scorer
    assert scorer.score_pairs(make_query(torch.tensor([0, 0, 1])), torch.tensor([0, 1, 0])).isfinite().all()


def test_the_positive_edge_is_also_masked_for_its_negative(monkeypatch):
    batches, forward = [], SubgraphNetwork.forward
    monkeypatch.setattr(SubgraphNetwork, "forward", lambda self, batch: batches.append(batch) or forward(self, batch))
    fit_lgcf(make_graph(np.eye(200)), ItemScorer(torch.zeros(200)), variant="plain", epochs=1)
    (batch,) = batches
    assert batch.degrees[batch.starts[:-1]].tolist() == [0] * 400


def test_a_fixed_alpha_is_the_papers_sum():
    subgraph_only, mixed = fit_cached_variant("plain").scorer, fit_lgcf(alpha=2.5, batch_size=128).scorer
    cosine = score_all_users(NOISE, TRAIN) / NOISE.user_vectors.norm(dim=1, keepdim=True).numpy()
    assert_allclose(score_all_users(mixed, TRAIN), score_all_users(subgraph_only, TRAIN) + 2.5 * cosine, atol=1e-4)


def test_the_emb_head_is_invariant_to_rotations_of_the_backbone():
    first = fit_cached_variant("emb")
    rotation = torch.linalg.qr(torch.randn(8, 8, generator=torch.Generator().manual_seed(1))).Q
    turned = EmbeddingScorer(NOISE.user_vectors @ rotation, NOISE.item_vectors @ rotation)
    assert any(first.selected_hyperparameters["_axes"])
    again = fit_lgcf(scorer=turned, hyperparameters=first.selected_hyperparameters, variant="emb")
    assert_allclose(score_all_users(again.scorer, TRAIN), score_all_users(first.scorer, TRAIN), atol=1e-3)


def test_the_backbones_order_is_kept_where_nothing_beats_it():
    clairvoyant = EmbeddingScorer(torch.eye(TRAIN.user_count), torch.tensor(HELD.T).float())
    scorer = fit_lgcf(scorer=clairvoyant, epochs=1).scorer
    assert_array_equal(score_all_users(scorer, TRAIN), HELD)


def test_the_head_recovers_known_weights():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(3000, 20, 4, generator=generator) * torch.tensor([1, 10, 1, 0])
    chosen = torch.multinomial((x @ torch.tensor([1, -0.15, 0, 0])).softmax(1), 1, generator=generator)
    items, ones = torch.arange(20).repeat(3000, 1), torch.ones(3000, dtype=torch.long)
    head = fit_head(Candidates(ones, items, x[..., 0], items == chosen, ones), x[..., 1:].flatten(0, 1))
    assert_allclose([head.alpha, *head.weights * torch.tensor([10, 1, 1])], [1, -1.5, 0, 0], atol=0.1)


def test_emb_rejects_a_backbone_without_embeddings():
    with pytest.raises(UsageError, match="needs embeddings, and popular has none"):
        fit_lgcf(scorer=ItemScorer(TRAIN.popularity), variant="emb", backbone="popular")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "lgcf"}, "cannot be the backbone"),
        ({"backbone": "bias"}, "cannot be the backbone"),
        ({"backbone": "lightgnc"}, "Did you mean lightgcn"),
        ({"backbone": {"dims": 8}}, "dims"),
        ({"backbone": 3}, "backbone"),
        ({"variant": "plain", "alpha": 1}, "belongs to the ens variant"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(ValidationError, match=message):
        LGCFSettings(name="lgcf", **settings)
