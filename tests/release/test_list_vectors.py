import pytest
import torch

from recpipe.cluster.correction import ClusterCorrectedScorer
from recpipe.cluster.segments import Segments
from recpipe.core.scorer import EmbeddingScorer, FunctionScorer, ItemScorer
from recpipe.models.bias.model import BiasedFactorScorer
from recpipe.models.blend.model import BlendScorer
from recpipe.ranking.lists import ItemFilter
from recpipe.ranking.settings import ListRules
from recpipe.ranking.top_k import NO_ITEM
from recpipe.release.recommender import Recommender
from tests.support import make_dataset, make_graph, make_two_cluster_ratings

SEGMENTS = Segments(torch.arange(120) % 2, torch.arange(60) % 3)


def make_recommender(kind, has_user_without_likes=False, **rules):
    torch.manual_seed(0)
    ratings = make_two_cluster_ratings()
    if has_user_without_likes:
        ratings[0] = ratings[0].clip(max=1)
    graph, embeddings = make_graph(ratings, rated=True), EmbeddingScorer(torch.randn(120, 4), torch.randn(60, 4))
    biased_factors = BiasedFactorScorer(1.0, torch.randn(121), torch.randn(61), torch.randn(121, 4), torch.randn(61, 4))
    scorer, exposure = {
        "embeddings": (embeddings, None),
        "ratings": (biased_factors, 4.0),
        "corrected": (ClusterCorrectedScorer(biased_factors, SEGMENTS, torch.randn(2, 3)), 4.0),
        "blend": (BlendScorer((FunctionScorer(embeddings.score_items),), [1.0], embeddings), None),
        "popular": (ItemScorer(graph.popularity), None),
    }[kind]
    task = "rating" if exposure else "ranking"
    dataset = make_dataset(graph)
    return Recommender(
        kind,
        task,
        None,
        dataset,
        3.5,
        scorer,
        exposure,
        SEGMENTS,
        ItemFilter(dataset.eligible_mask),
        ListRules(**rules),
    )


@pytest.mark.parametrize("kind", ["embeddings", "ratings", "corrected"])
@pytest.mark.parametrize("rules", [{}, {"popularity_power": -0.5}, {"popularity_power": 0.3, "by_cluster": True}])
@pytest.mark.parametrize("has_user_without_likes", [False, True])
def test_inner_products_equal_the_list_scores(kind, rules, has_user_without_likes):
    model = make_recommender(kind, has_user_without_likes, **rules)
    lists = model.recommend_items(torch.arange(120), 50, model.graph.seen_matrix)
    user_vectors, item_vectors = model.compute_list_vectors()
    is_listed = lists.items != NO_ITEM
    products = (user_vectors @ item_vectors.T).gather(1, lists.items.clamp(min=0))
    assert (lists.scores[is_listed] < 0).any()
    torch.testing.assert_close(products[is_listed], lists.scores[is_listed])


@pytest.mark.parametrize("kind", ["blend", "popular"])
def test_a_model_without_vectors_exports_none(kind):
    assert make_recommender(kind).compute_list_vectors() is None


def test_a_lower_popularity_power_lowers_the_popularity_of_a_rating_models_lists():
    models = [make_recommender("ratings", popularity_power=power) for power in (-1, -0.5, 0, 0.5)]
    means = [
        float(model.graph.popularity[model.recommend_items(torch.arange(120), 5, None).items].mean())
        for model in models
    ]
    assert means == sorted(set(means))
