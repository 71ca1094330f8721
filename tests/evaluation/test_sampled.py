import numpy as np
import pytest
import torch

from recpipe.core.scorer import EmbeddingScorer, ItemScorer
from recpipe.evaluation.sampled import SampledTest
from recpipe.ranking.top_k import NO_ITEM
from tests.support import make_dataset, make_graph, make_random_matrix, score_all_users, split_matrix

LOG = make_random_matrix(0, density=0.3)
LOG[0] = 1
SEEN, HELD = split_matrix(LOG, share=0.4)
TRAIN, TEST = make_graph(SEEN[:, :28]), make_graph(HELD)  # the last two items are new in the test rows
USERS, OFFERED = TEST.users.unique(), torch.arange(28) % 7 > 0


def sample_test(count):
    return SampledTest.from_holdout(USERS, TEST.positive_matrix, (TRAIN, TEST), OFFERED, count)


@pytest.mark.parametrize("count", [5, 99])
def test_negatives_are_distinct_eligible_and_unseen(count):
    for user, drawn in zip(USERS.tolist(), sample_test(count).negatives, strict=True):
        free = {item for item in range(28) if OFFERED[item] and not LOG[user, item]}
        drawn = drawn[drawn != NO_ITEM].tolist()
        assert set(drawn) <= free
        assert len(set(drawn)) == len(drawn) == min(count, len(free))


def test_every_model_faces_the_same_negatives():
    torch.manual_seed(1)
    first = sample_test(5).negatives
    torch.manual_seed(2)
    assert first.equal(sample_test(5).negatives)


def test_a_random_order_scores_as_chance_does():
    held = np.eye(300)[np.arange(3000) % 300]
    test = make_graph(held)
    sampled = SampledTest.from_holdout(
        torch.arange(3000), test.positive_matrix, [test], torch.ones(300, dtype=torch.bool), 99
    )
    assert sampled.negatives.flatten().bincount().float().std() < 40  # of about 990 draws an item
    assert sampled.summarise_ranks(ItemScorer(torch.zeros(300)), make_dataset(test), [10])[
        "sampled_hit_rate@10"
    ].value == pytest.approx(0.1, 0.1)


def test_metrics_match_a_plain_count():
    generator = torch.Generator().manual_seed(0)
    scorer = EmbeddingScorer(*(torch.randint(3, (size, 2), generator=generator).float() for size in TRAIN.shape))
    sampled, scores, hits, gains = sample_test(9), score_all_users(scorer, TRAIN), [], []
    for user, drawn in zip(USERS.tolist(), sampled.negatives, strict=True):
        ranks = np.array(
            [
                sorted([item, *drawn[drawn != NO_ITEM].tolist()], key=lambda i: (-scores[user, i], i)).index(item) + 1
                if item < 28 and OFFERED[item]
                else np.inf
                for item in HELD[user].nonzero()[0]
            ]
        )
        hits.append((ranks <= 3).mean())
        gains.append(((ranks <= 3) / np.log2(ranks + 1)).mean())
    actual = {
        name: estimate.value for name, estimate in sampled.summarise_ranks(scorer, make_dataset(TRAIN), [3]).items()
    }
    assert actual == pytest.approx({"sampled_hit_rate@3": np.mean(hits), "sampled_ndcg@3": np.mean(gains)})
