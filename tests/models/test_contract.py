"""The contract of every registered model, for each of its tasks. Registering a model adds it to these tests."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from recpipe.core.query import NO_ITEM
from recpipe.models.registry import DEFAULT_MODEL, MODELS, parse_model_settings
from recpipe.ranking.lists import ItemFilter, recommend_items
from recpipe.ranking.visitors import recommend_to_visitor, resolve_visitor_model
from recpipe.serialization.arrays import load_scorer, serialize_scorer
from recpipe.store.workspace import ArtifactRef, Workspace
from tests.example_model import EXAMPLE_MODELS, register_example_model
from tests.support import (
    TOY,
    fit_named_model,
    make_dataset,
    make_graph,
    make_two_cluster_ratings,
    move_graph,
    score_all_users,
    split_matrix,
)

# The default model is a search over the others, and has no `fit_model`.
CASES = [
    (name, task) for name, entry in (MODELS | EXAMPLE_MODELS).items() if name != DEFAULT_MODEL for task in entry.tasks
]
PERSONALISED_CASES = [case for case in CASES if case[0] not in ("popular", "bias", "trending", "repeat")]
TRAIN, VALID = (make_graph(part, rated=True) for part in split_matrix(make_two_cluster_ratings()))
DEGENERATE_MATRICES = {
    "three by three": [[1, 1, 0], [0, 1, 1], [1, 0, 0]],
    "disconnected": np.kron(np.eye(3), TOY),
    "isolated nodes": np.pad(TOY, (1, 1)),
    "complete": np.ones((3, 3)),
    "one edge": [[1]],
}

every_model = pytest.mark.parametrize(("name", "task"), CASES)


@pytest.fixture(scope="module", autouse=True)
def example_model():
    with register_example_model():
        yield


@cache
def fit_cached_model(name, task):
    return fit_named_model(name, TRAIN, VALID, task)


def make_model_dataset(name, task, graph=TRAIN):
    return make_dataset(graph, parse_model_settings(name), task)


def reload_scorer(scorer, directory, name):
    """Return the scorer after a round trip through a train artifact, and the suffixes of that artifact's files."""
    workspace = Workspace(directory)
    workspace.create_layout()
    tables, description = serialize_scorer(scorer)
    artifact = workspace.commit_artifact(
        "run", ArtifactRef("train", "key"), tables, lambda: {"model": name, "scorer": description}
    )
    return load_scorer(artifact, TRAIN), {path.suffix for path in artifact.path.iterdir()}


@pytest.mark.parametrize(("name", "task"), PERSONALISED_CASES)
def test_users_get_items_of_their_own_cluster(name, task):
    users, dataset = torch.arange(TRAIN.user_count), make_model_dataset(name, task)
    lists = recommend_items(fit_cached_model(name, task).scorer, dataset, users, 5, dataset.seen_matrix)
    assert (lists.items % 2 == users[:, None] % 2).float().mean() > 0.9


@pytest.mark.parametrize(("name", "task"), PERSONALISED_CASES)
def test_a_visitor_gets_items_of_their_own_cluster(name, task):
    dataset, history = make_model_dataset(name, task), torch.tensor([1, 3, 5])
    model = resolve_visitor_model(fit_cached_model(name, task).scorer, dataset)
    items, _, is_personal = recommend_to_visitor(model, dataset, history, 10, True, ItemFilter(dataset.eligible_mask))
    assert len(items) == 10 and is_personal.all() and (items % 2 == 1).all() and not torch.isin(items, history).any()


@every_model
def test_pairs_candidates_and_batches_have_equal_scores(name, task):
    scorer, dataset = fit_cached_model(name, task).scorer, make_model_dataset(name, task)
    expected, generator = score_all_users(scorer, dataset), torch.Generator().manual_seed(0)
    assert expected.shape == (TRAIN.user_count, dataset.item_count)
    users, items = (torch.randint(size, (500,), generator=generator) for size in expected.shape)
    query = dataset.build_query(users)
    assert_allclose(scorer.score_pairs(query, items), expected[users, items], atol=1e-4)
    assert_allclose(scorer.score_items(query[:2]), expected[users[:2]], atol=1e-4)
    assert_allclose(
        scorer.score_items(query[:2], torch.tensor([[4, NO_ITEM], [9, 2]])),
        [[expected[users[0], 4], -np.inf], expected[users[1], [9, 2]]],
        atol=1e-4,
    )
    assert len(scorer.score_pairs(query[:0], items[:0])) == 0


@every_model
def test_a_saved_scorer_is_only_parquet_and_json_and_has_equal_scores(name, task, tmp_path):
    scorer, dataset = fit_cached_model(name, task).scorer, make_model_dataset(name, task)
    reloaded_scorer, suffixes = reload_scorer(scorer, tmp_path, name)
    assert suffixes == {".parquet", ".json"}
    assert_array_equal(score_all_users(reloaded_scorer, dataset), score_all_users(scorer, dataset))


@every_model
def test_equal_seeds_give_equal_scores(name, task):
    dataset = make_model_dataset(name, task)
    assert_array_equal(
        score_all_users(fit_named_model(name, TRAIN, VALID, task).scorer, dataset),
        score_all_users(fit_cached_model(name, task).scorer, dataset),
    )


@every_model
def test_a_refit_uses_the_selected_hyperparameters(name, task):
    first_fit, dataset = fit_cached_model(name, task), make_model_dataset(name, task)
    refit = fit_named_model(name, TRAIN, task=task, hyperparameters=first_fit.selected_hyperparameters)
    assert refit.selected_hyperparameters == first_fit.selected_hyperparameters
    assert np.corrcoef(*(score_all_users(fit.scorer, dataset).ravel() for fit in (first_fit, refit)))[0, 1] > 0.9


@every_model
@pytest.mark.parametrize("shape", DEGENERATE_MATRICES)
def test_degenerate_graphs_give_finite_scores(name, task, shape):
    graph = make_graph(np.asarray(DEGENERATE_MATRICES[shape]) * 4, rated=True)
    settings = {"epochs": 10} if "epochs" in MODELS[name].settings_class.model_fields else {}
    scorer = fit_named_model(name, graph, task=task, **settings).scorer
    assert np.isfinite(score_all_users(scorer, make_model_dataset(name, task, graph))).all()


def test_a_blend_scores_only_the_graphs_items_of_a_member_with_new_items():
    settings = {"members": ["next-item", "ease"], "weights": [1, 0]}
    scorer = fit_named_model("blend", TRAIN, VALID, **settings).scorer
    dataset = make_model_dataset("next-item", "ranking")
    expected = score_all_users(fit_cached_model("next-item", "ranking").scorer, dataset)[:, : TRAIN.item_count]
    actual = score_all_users(scorer, replace(make_dataset(TRAIN), events=dataset.events))
    assert_allclose(actual / actual.max(1, keepdims=True), expected / expected.max(1, keepdims=True), atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_model
def test_a_model_fitted_on_a_gpu_has_equal_scores_on_a_cpu(name, task, tmp_path):
    train, valid = move_graph(TRAIN, "cuda"), move_graph(VALID, "cuda")
    scorer = fit_named_model(name, train, valid, task).scorer
    assert_allclose(
        score_all_users(reload_scorer(scorer, tmp_path, name)[0], make_model_dataset(name, task)),
        score_all_users(scorer, make_model_dataset(name, task, train)),
        atol=1e-2,
    )
