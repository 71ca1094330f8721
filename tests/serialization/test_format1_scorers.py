"""Format 1 stored three models under one kind, `neighbour-likes`, each with its own copy of the histories."""

import pytest
from numpy.testing import assert_array_equal

from recpipe.core.scorer import ItemNeighbourScorer, ResizedScorer, TwoHopScorer
from recpipe.models.popular.model import build_baseline
from recpipe.models.popular.settings import BaselineVariant
from recpipe.serialization.arrays import load_scorer, serialize_scorer
from recpipe.store.workspace import ArtifactRef, Workspace
from tests.support import fit_named_model, make_graph, make_random_matrix, score_all_users

GRAPH = make_graph(make_random_matrix(0, users=30, items=30))  # square, so that shapes do not identify the model


@pytest.mark.parametrize("name", ["item-knn", "user-knn", "popular"])
def test_a_nested_neighbour_scorer_loads_as_its_current_class(name, tmp_path):
    if name == "popular":
        expected = build_baseline(GRAPH, BaselineVariant(own_items_first=True))
    else:
        expected = fit_named_model(name, GRAPH).scorer
    stored_scorer = expected
    if isinstance(expected, ItemNeighbourScorer):
        stored_scorer = TwoHopScorer(GRAPH.positive_matrix, expected.similarities, expected.tie_break)
    tables, description = serialize_scorer(ResizedScorer(stored_scorer, 30, 30))
    description["scorers"]["scorer"]["kind"] = "neighbour-likes"
    (workspace := Workspace(tmp_path)).create_layout()
    metadata = {"model": name, "scorer": description}
    artifact = workspace.commit_artifact("run", ArtifactRef("train", "key"), tables, lambda: metadata)
    actual = load_scorer(artifact, GRAPH).scorer
    assert type(actual) is type(expected)
    assert_array_equal(score_all_users(actual, GRAPH), score_all_users(expected, GRAPH))
