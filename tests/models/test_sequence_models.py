"""The candidate generators as models: transitions, repeat, trending and content."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from recpipe.base.errors import UsageError
from recpipe.core.query import NO_ITEM
from recpipe.core.reasons import Reason
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.content.tokens import build_item_tokens
from recpipe.models.sequence.history import History
from recpipe.models.sequence.transitions import count_transitions
from tests.models.event_logs import fit_on_log, list_top_items, make_chain_log, make_log_dataset, make_log_validation
from tests.support import score_all_users, to_dense

TITLES = ["red wool hat", "steel pan", "blue wool hat", "steel pot", "green wool scarf", "garden hose"]


def count_log_transitions(log, shape, max_distance=20):
    history = History.from_dataset(make_log_dataset(log, shape))
    return to_dense(count_transitions(history, history.event_weights, history.item_counts, max_distance, 0.0))


def test_a_transition_counts_by_inverse_distance_within_max_distance_and_one_user():
    counts = count_log_transitions([(0, 0, 1), (0, 1, 2), (0, 2, 3), (0, 3, 4), (1, 0, 5), (1, 1, 6)], (2, 4), 2)
    assert_allclose(np.expm1(counts), [[0, 2, 0.5, 0], [0, 0, 1, 0.5], [0, 0, 0, 1], [0, 0, 0, 0]], atol=1e-5)


def test_the_stored_order_of_simultaneous_events_has_no_effect():
    log = [(0, 0, 1), (0, 1, 1), (0, 2, 1), (0, 3, 2), (0, 4, 2)]
    counts = count_log_transitions(log, (1, 5))
    assert counts[0, 1] == counts[1, 0] > 0 and counts[0, 3] == counts[2, 4] > 0 == counts[3, 0]
    assert_allclose(count_log_transitions(log[::-1], (1, 5)), counts)


def test_transitions_continue_a_sequence_for_users_and_visitors():
    log = make_chain_log()
    dataset, valid = make_log_dataset(log[log[:, 2] < 11], (300, 60)), log[log[:, 2] == 11]
    fit = fit_on_log("transitions", dataset, make_log_validation(dataset, valid))
    assert_array_equal(list_top_items(fit.scorer, dataset, 1)[:, 0], valid[:, 1])
    visitors = SparseMatrix.from_coordinates(torch.tensor([0, 0, 1, 1]), torch.tensor([5, 30, 30, 5]), None, (2, 60))
    query = dataset.build_visitor_query(visitors)
    assert fit.scorer.score_items(query).argmax(1).tolist() == [31, 6]
    reasons, source_items = fit.scorer.explain_items(query[:1], torch.tensor([[31, 6, 55]]))
    assert reasons.tolist() == [[Reason.FOLLOWS, Reason.FOLLOWS, Reason.TRENDING]]
    assert source_items.tolist() == [[30, 5, NO_ITEM]]


def test_a_negative_event_is_no_evidence():
    dataset = make_log_dataset([(0, 0, 1), (0, 1, 2), (0, 2, 3), (1, 0, 3)], (2, 3))
    events = replace(dataset.events, is_positive=dataset.events.items != 1)
    scorer = fit_on_log("transitions", replace(dataset, events=events), backward_weight=0, popularity_power=0).scorer
    assert_allclose(score_all_users(scorer, dataset)[1], [0, 0, math.log(2)], atol=1e-6)


@pytest.mark.parametrize(("half_life_days", "expected"), [(1000, [0, 1, 2]), (1, [1, 0, 2])])
def test_repeat_orders_own_items_by_decayed_count_and_then_others(half_life_days, expected):
    dataset = make_log_dataset([(0, 0, 1), (0, 0, 2), (0, 1, 30), *((user, 2, 30) for user in (1, 2, 3))], (4, 3))
    scorer = fit_on_log("repeat", dataset, half_life_days=half_life_days).scorer
    assert list_top_items(scorer, dataset, 3, exclude_seen=False)[0].tolist() == expected


@pytest.mark.parametrize("days_per_step", [1 / 1440, 30])
def test_trending_finds_the_time_scale_of_minutes_or_months(days_per_step):
    # Item s is read only in step s, by fewer users than the one before. The users of the last item are held out.
    log = np.array([(user, step, step * days_per_step) for step in range(20) for user in range(40 - step)])
    dataset = make_log_dataset([*log, *((user, 20, 0) for user in range(40, 50))], (50, 21))
    fit = fit_on_log("trending", dataset, make_log_validation(dataset, [(user, 19) for user in range(40, 50)]))
    assert list_top_items(fit.scorer, dataset, 1)[45] == 19
    assert fit.selected_hyperparameters["half_life_days"] < 20 * days_per_step


def test_content_recommends_and_explains_items_without_events():
    dataset = make_log_dataset([(0, 0, 1), (1, 1, 1)], (2, 2), title=TITLES)
    scorer = fit_on_log("content", dataset).scorer
    lists = list_top_items(scorer, dataset, 2)
    assert lists[0].tolist() == [2, 4] and lists[1, 0] == 3
    reasons, source_items = scorer.explain_items(dataset.build_query(torch.tensor([0])), torch.tensor([[2, 3, 1]]))
    assert reasons.tolist() == [[Reason.NEW_AND_SIMILAR, Reason.NEW, Reason.TRENDING]]
    assert source_items.tolist() == [[0, NO_ITEM, NO_ITEM]]


def test_content_without_a_catalogue_names_the_setting():
    with pytest.raises(UsageError, match=r"input\.items"):
        fit_on_log("content", make_log_dataset([(0, 0, 1)], (1, 1)))


@pytest.mark.parametrize(
    "attribute",
    [
        {"category": ["Toys|Sale", "books"] * 4 + ["toys", "books"] * 6},
        {"price": [f"{1 + index % 2 * 100 + index / 100}" for index in range(20)]},
        {"title": [f"{'緑茶' if index % 2 else '珈琲'}{index}" for index in range(20)]},
    ],
    ids=["several labels", "quantity", "text without spaces"],
)
def test_items_share_tokens_only_with_similar_items(attribute):
    vectors = to_dense(build_item_tokens(make_log_dataset([(0, 0, 1)], (1, 1), **attribute)).vectors)
    cosines = vectors @ vectors.T
    assert cosines[0, 8 if "category" in attribute else 2] > 0 and not cosines[::2, 1::2].any()
