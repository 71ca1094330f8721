"""The learned reranker: what it learns, what its features may depend on, and its explanations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from recpipe.core.query import NO_ITEM
from recpipe.core.reasons import Reason
from recpipe.models.rerank import model as rerank
from recpipe.models.rerank.settings import RerankSettings
from recpipe.models.rerank.training_lists import sample_training_lists
from recpipe.models.rerank.windows import hold_out_last_events, iter_time_windows
from recpipe.models.sequence.history import DAY
from tests.models.event_logs import fit_on_log, list_top_items, make_chain_log, make_log_dataset, make_log_validation
from tests.support import score_all_users

SHAPE = 300, 60
CHAINS = make_chain_log(*SHAPE)
CATEGORIES = [f"category {item % 5}" for item in range(SHAPE[1])]
SPLITS = {"window": {"split_method": "time", "window_days": 1.0}, "last": {"split_method": "leave-last-out"}}


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    """A day of these logs has enough users, so that no window is extended."""
    monkeypatch.setattr("recpipe.models.rerank.windows._WINDOW_USERS", 20)


def fit_before_day(log, day, shape=SHAPE, labels="window", exclude_seen=True, attributes=None, **values):
    """Return the dataset before `day`, the fit, and the validation on the later events."""
    dataset = make_log_dataset(log[log[:, 2] < day], shape, **attributes or {})
    validation = make_log_validation(dataset, log[log[:, 2] >= day], exclude_seen, **SPLITS[labels])
    return dataset, fit_on_log("rerank", dataset, validation, **values), validation


def record_training_features(monkeypatch, log, labels):
    """Return, per training window, latest first, the candidates and features of every user."""
    recorded = []

    def record_window(model, window):
        dataset = replace(make_log_dataset(log, SHAPE), events=window.examples[-1].histories, end_time=window.end_time)
        candidates = model.generate_candidates(dataset.build_query(torch.arange(SHAPE[0])))
        recorded.append(torch.cat([candidates.matrix.columns, candidates.features.flatten(), candidates.logit_offsets]))
        return sample_training_lists(model, window)

    monkeypatch.setattr(rerank, "sample_training_lists", record_window)
    fit_before_day(log, 11, labels=labels, attributes={"category": CATEGORIES}, epochs=1, windows=3)
    return recorded


def randomise_items(log, first_day):
    changed = log.copy()
    is_changed = log[:, 2] >= first_day
    changed[is_changed, 1] = np.random.default_rng(1).integers(SHAPE[1], size=is_changed.sum())
    return changed


@pytest.mark.parametrize("labels", SPLITS)
def test_it_learns_the_next_item_and_the_refit_keeps_the_horizon(labels):
    dataset, fit, _ = fit_before_day(CHAINS, 11, labels=labels)
    assert fit.selected_hyperparameters["labels"] == labels and fit.history[-1].loss < fit.history[0].loss
    assert_array_equal(list_top_items(fit.scorer, dataset, 1)[:, 0], CHAINS[CHAINS[:, 2] == 11, 1])
    full_dataset = make_log_dataset(CHAINS, SHAPE)
    refit = fit_on_log("rerank", full_dataset, hyperparameters=fit.selected_hyperparameters)
    assert_array_equal(list_top_items(refit.scorer, full_dataset, 1)[:, 0], (CHAINS[CHAINS[:, 2] == 11, 1] + 1) % 60)


@pytest.mark.parametrize(
    ("labels", "first_changed_day", "expected"),
    [
        ("window", 11, [True, True, True]),  # the windows' labels are days 10, 9 and 8
        ("window", 10, [True, True, True]),
        ("window", 9, [False, True, True]),
        ("window", 8, [False, False, True]),
        ("last", 10, [True]),
        ("last", 9, [False]),
    ],
)
def test_features_depend_only_on_events_before_their_labels(monkeypatch, labels, first_changed_day, expected):
    original, changed = (
        record_training_features(monkeypatch, log, labels)
        for log in (CHAINS, randomise_items(CHAINS, first_changed_day))
    )
    assert list(map(torch.equal, original, changed, strict=True)) == expected


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ({"split_method": "time", "window_days": 3.0}, ("window", 3.0)),
        ({"split_method": "random"}, ("window", 1.0)),
        ({"split_method": "leave-last-out"}, ("last", 11.0)),
    ],
)
def test_the_time_scale_is_not_zero_if_every_user_has_an_event_at_the_last_timestamp(split, expected):
    dataset = make_log_dataset(CHAINS, SHAPE)
    validation = make_log_validation(dataset, CHAINS, **split)
    assert rerank.choose_horizon(RerankSettings(name="rerank"), dataset, validation)[:2] == expected


def test_a_label_that_no_generator_proposed_is_not_in_a_list():
    dataset, fit, _ = fit_before_day(CHAINS, 11, candidates=1)
    (window,) = iter_time_windows(dataset.events, dataset.end_time, 1.0, 1, 300)
    ((histories, labels),) = window.examples
    assert sum(len(block.features) for block in sample_training_lists(fit.scorer, window)) == 300
    seen_labels = replace(labels, items=histories.items[histories.offsets[:-1]])  # seen items are never candidates
    assert sample_training_lists(fit.scorer, window._replace(examples=[(histories, seen_labels)])) == []


def test_renaming_ids_changes_no_accuracy():
    generator = np.random.default_rng(2)
    log = CHAINS.copy()
    is_noise = generator.random(len(log)) < 0.3
    log[is_noise, 1] = generator.integers(SHAPE[1], size=is_noise.sum())
    log[:, 2] //= 2  # baskets of two, stored in the order of their ids
    renamed = np.stack([generator.permutation(300)[log[:, 0]], generator.permutation(60)[log[:, 1]], log[:, 2]], 1)
    fits = [fit_before_day(rows[rows[:, 1].argsort()], 5) for rows in (log, renamed)]
    original_ndcg, renamed_ndcg = (validation.compute_ndcg(fit.scorer) for _, fit, validation in fits)
    assert original_ndcg > 0.5 and renamed_ndcg == pytest.approx(original_ndcg, rel=0.03)


def test_scores_do_not_depend_on_the_number_of_threads():
    thread_count, scores = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            dataset, fit, _ = fit_before_day(CHAINS, 11, epochs=1)
            scores.append(score_all_users(fit.scorer, dataset))
    finally:
        torch.set_num_threads(thread_count)
    assert_allclose(*scores, atol=1e-3)


def test_a_window_with_few_users_is_extended_and_windows_do_not_overlap():
    dataset = make_log_dataset([(day % 50, 0, day) for day in range(1000)], (50, 1))
    windows = list(iter_time_windows(dataset.events, dataset.end_time, 2.0, 3, list_count=60))
    label_days = [sorted((window.examples[0].labels.timestamps // DAY).tolist()) for window in windows]
    assert label_days == [list(range(start, start + 20)) for start in (980, 960, 940)]
    assert [window.end_time // DAY for window in windows] == [979, 959, 939]


def test_the_held_out_event_is_the_last_of_a_sequence_and_otherwise_random():
    events = make_log_dataset([(user, item, 0) for user in range(200) for item in range(3)], (200, 3)).events
    ordered, unordered = (hold_out_last_events(replace(events, is_sequence=flag), None, 200) for flag in (True, False))
    assert ordered.examples[0].labels.items.bincount().tolist() == [0, 0, 200]
    assert unordered.examples[0].labels.items.bincount().min() > 40 and (unordered.events.offsets.diff() == 2).all()


def test_a_viewed_item_is_recommended_if_views_lead_to_purchases():
    # Each day, a user buys the item that they viewed the day before, and views another.
    items = np.random.default_rng(4).random(SHAPE).argsort(1)
    log = [
        (user, items[user, day + is_view], day + is_view / 2)
        for user in range(300)
        for day in range(8)
        for is_view in (0, 1)
    ]
    dataset = make_log_dataset(log, SHAPE)
    dataset = replace(dataset, events=replace(dataset.events, is_target=dataset.events.timestamps % DAY == 0))
    scorer = fit_on_log(
        "rerank", dataset, hyperparameters={"labels": "window", "window_days": 1, "exclude_seen": True}
    ).scorer
    assert_array_equal(score_all_users(scorer, dataset).argmax(1), items[:, 8])


def test_repeats_are_learned_and_explained_where_they_are_allowed():
    favourites, generator = np.arange(300) % 60, np.random.default_rng(3)
    log = np.array(
        [
            (user, item, day)
            for user in range(300)
            for day in range(8)
            for item in (favourites[user], generator.integers(60))
        ]
    )
    dataset, fit, _ = fit_before_day(log, 7, exclude_seen=False)
    lists = list_top_items(fit.scorer, dataset, 1, exclude_seen=False)
    assert_array_equal(lists[:, 0], favourites)
    reasons, source_items = fit.scorer.explain_items(dataset.build_query(torch.arange(300)), lists)
    assert (reasons == Reason.OWN_ITEM).all() and torch.equal(source_items, lists)


def test_a_successor_is_explained_by_the_item_that_it_follows():
    dataset, fit, _ = fit_before_day(CHAINS, 11)
    lists = list_top_items(fit.scorer, dataset, 1)
    reasons, source_items = fit.scorer.explain_items(dataset.build_query(torch.arange(300)), lists)
    assert (reasons == Reason.FOLLOWS).all() and torch.equal(source_items, (lists - 1) % 60)
    unrelated = fit.scorer.explain_items(dataset.build_query(torch.tensor([0])), (lists[:1] + 25) % 60)
    assert (unrelated.reasons, unrelated.source_items) == (Reason.TRENDING, NO_ITEM)


def test_new_items_are_recommended_by_their_text_in_a_log_of_short_lived_items():
    # Ten articles appear each day, one per topic. A user reads that of their topic, on that day only.
    log = np.array([(user, 10 * day + user % 10, day) for user in range(200) for day in range(9)])
    titles = [f"article{item} topic{item % 10}" for item in range(90)]
    dataset, fit, _ = fit_before_day(log, 8, (200, 80), attributes={"title": titles})
    lists = list_top_items(fit.scorer, dataset, 1)
    assert_array_equal(lists[:, 0], 80 + np.arange(200) % 10)
    reasons, source_items = fit.scorer.explain_items(dataset.build_query(torch.arange(200)), lists)
    assert (reasons == Reason.NEW_AND_SIMILAR).all() and torch.equal(source_items, lists - 10)
