import numpy as np
import pytest
import torch
from sklearn import metrics as oracle

from recpipe.evaluation.holdout import Holdout
from recpipe.evaluation.intervals import bootstrap_ratios
from recpipe.evaluation.lists import compute_accuracy, compute_gini, find_hits
from recpipe.evaluation.ratings import compute_rating_metrics
from recpipe.evaluation.summary import summarise_lists
from recpipe.ranking.top_k import NO_ITEM
from tests.support import make_dataset, make_graph, to_dense


def compute_metrics(hits, relevant_count, k):
    return {
        name: float(value)
        for name, value in compute_accuracy(torch.tensor([hits]), torch.tensor([relevant_count]), k).items()
    }


def test_metrics_have_their_known_values():
    assert compute_metrics([1, 0, 1, 0], 3, 4) == pytest.approx(
        {
            "recall": 2 / 3,
            "capped_recall": 2 / 3,
            "precision": 0.5,
            "ndcg": 0.703918,
            "map": 5 / 9,
            "mrr": 1,
            "hit_rate": 1,
        },
        abs=1e-6,
    )


def test_recall_divides_by_all_the_truth_and_ndcg_cuts_its_ideal():
    actual = compute_metrics([1, 0, 1], 4, 3)
    assert [actual[name] for name in ("precision", "recall", "capped_recall", "ndcg")] == pytest.approx(
        [0.667, 0.5, 0.667, 0.704], abs=1e-3
    )


def test_precision_divides_by_k_even_when_the_list_is_shorter():
    assert compute_metrics([1], 1, 10)["precision"] == pytest.approx(0.1)


@pytest.mark.parametrize("seed", range(5))
def test_ndcg_equals_scikit_learns(seed):
    relevant = np.random.default_rng(seed).random((30, 25)) < 0.3
    ours = compute_accuracy(torch.tensor(relevant), torch.tensor(relevant.sum(1)), 7)["ndcg"]
    assert float(ours.mean()) == pytest.approx(oracle.ndcg_score(relevant, -np.tile(np.arange(25), (30, 1)), k=7))
    assert ours.max() <= 1


def test_the_end_of_a_short_list_is_never_a_hit():
    truth = make_graph([[0, 1], [1, 0]]).positive_matrix
    assert not find_hits(torch.tensor([[NO_ITEM, NO_ITEM]]), torch.tensor([1]), truth).any()


def test_summary_keeps_cold_users_apart_scores_an_empty_list_zero_and_splits_head_from_tail():
    graph = make_graph([[1, 1, 1, 1, 1], [1, 0, 0, 0, 0], [1, 0, 0, 0, 0]])  # the head is item 0
    truth = make_graph([[0, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 1], [0, 0, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]]).positive_matrix
    items = torch.tensor([[NO_ITEM, NO_ITEM], [1, 2], [1, 2], [0, 1]])
    actual = {
        name: e.value for name, e in summarise_lists(items, torch.arange(4), truth, make_dataset(graph), [2]).items()
    }
    assert actual["recall@2"] == pytest.approx((0 + 1 / 3 + 1) / 3)
    assert (actual["head_recall@2"], actual["tail_recall@2"]) == pytest.approx((0, (0 + 1 / 2 + 1) / 3))
    assert (actual["cold_recall@2"], actual["coverage@2"], actual["tail_share@2"]) == (1, 0.4, 1)


def test_a_pair_already_seen_is_truth_only_if_repeats_are_allowed():
    train, valid, test = make_graph([[1, 0, 0]]), make_graph([[0, 1, 0]]), make_graph([[1, 1, 1]])
    holdout = Holdout.from_dataset(make_dataset(train), test, True, valid)
    assert (to_dense(holdout.truth).tolist(), to_dense(holdout.seen).tolist()) == ([[0, 0, 1]], [[1, 1, 0]])
    assert to_dense(Holdout.from_dataset(make_dataset(train), test, False, valid).truth).tolist() == [[1, 1, 1]]


def test_a_low_held_out_rating_is_not_truth():
    holdout = Holdout.from_dataset(
        make_dataset(make_graph([[5, 0, 0]], rated=True)), make_graph([[0, 2, 4]], rated=True), True
    )
    assert to_dense(holdout.truth).tolist() == [[0, 0, 1]]


def test_bootstrap_interval_matches_the_normal_one_and_skips_what_has_no_users():
    values = torch.tensor(np.random.default_rng(0).random(2000))
    actual = bootstrap_ratios({"mean": (values, torch.ones(2000)), "nobody": (values, torch.zeros(2000))})
    mean, half = float(values.mean()), 1.96 * float(values.std()) / 2000**0.5
    assert actual == {"mean": pytest.approx((mean, mean - half, mean + half), abs=half / 6)}


def test_rating_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    actual = rng.integers(1, 6, 500).astype(float)
    predicted = (actual + rng.normal(size=500)).round(1)
    high, called = actual >= 3.5, predicted >= 3.5
    assert compute_rating_metrics(torch.tensor(predicted), torch.tensor(actual), 3.5) == pytest.approx(
        {
            "rmse": oracle.root_mean_squared_error(actual, predicted),
            "mae": oracle.mean_absolute_error(actual, predicted),
            "precision": oracle.precision_score(high, called),
            "recall": oracle.recall_score(high, called),
            "f1": oracle.f1_score(high, called),
            "auc": oracle.roc_auc_score(high, predicted),
        }
    )


def test_gini_is_half_the_mean_gap_between_items_over_the_mean():
    times = torch.randint(9, (50,), generator=torch.Generator().manual_seed(0)).double()
    assert compute_gini(times) == pytest.approx(float((times[:, None] - times).abs().mean() / times.mean() / 2))
    assert (compute_gini(torch.ones(4)), compute_gini(torch.tensor([0, 0, 7, 0]))) == (0, 0.75)
