"""The gate's checks and their statistics, without a pipeline."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import torch

from recpipe.config.gate import GATE_CHECKS, GateSettings
from recpipe.core.graph import Ratings
from recpipe.core.scorer import ItemScorer
from recpipe.evaluation.baseline_gain import BaselineGain, compute_ranking_gain, compute_rating_gain
from recpipe.evaluation.collapse import compute_score_swap_overlap
from recpipe.release.gate.checks import GateMetrics, ListChanges, run_gate_checks
from recpipe.release.gate.list_changes import compute_churn, compute_lost_user_share
from recpipe.release.gate.live import LiveMetrics, group_days_into_periods
from recpipe.release.gate.recall_margin import RecallMargin, compute_recall_margins
from recpipe.release.gate.refit import RefitOverlap
from recpipe.store.artifact import Artifact
from tests.support import fit_named_model, make_dataset, make_graph, make_two_cluster_ratings


def make_metrics(gain=0.06, margin=0.005, baseline=0.04, baseline_name=None, **overrides):
    baseline_gain = BaselineGain("ndcg@20", baseline, gain, gain - margin, gain + margin, baseline_name)
    metrics = GateMetrics(
        task="ranking",
        split_method="time",
        baseline_gain=baseline_gain,
        recall_margins={"20": {"random": 0.1}},
        score_swap_overlap=0.2,
    )
    return replace(metrics, **overrides)


def make_live_metrics(*values, error=0.005):
    periods = {f"day {n}": {"random": RecallMargin(value, error, 0.005, 0.001)} for n, value in enumerate(values)}
    return LiveMetrics({"expected": {}, "metrics": {}}, 20, periods)


def list_failed_checks(candidate, *earlier, live=None, **changes):
    return [
        result.check
        for result in run_gate_checks(candidate, earlier, live, ListChanges(**changes), GateSettings())
        if not result.passed
    ]


def test_a_good_candidate_passes_every_check_and_each_can_be_accepted_by_name():
    results = run_gate_checks(
        make_metrics(),
        [make_metrics()],
        make_live_metrics(0.1),
        ListChanges(0.01, 0.3, RefitOverlap(0.9)),
        GateSettings(),
    )
    assert [(result.check, result.passed, result.detail) for result in results] == [
        (check, True, "") for check in GATE_CHECKS
    ]


def test_only_a_clear_loss_to_the_baseline_fails():
    assert list_failed_checks(make_metrics(-0.01)) == ["baseline"]
    assert list_failed_checks(make_metrics(-0.01, margin=0.02)) == []
    assert list_failed_checks(make_metrics(-0.0002, margin=0.0001)) == []


def test_lift_is_lost_only_beyond_noise_and_against_comparable_releases():
    assert list_failed_checks(make_metrics(0.01), make_metrics()) == ["lift"]
    assert list_failed_checks(make_metrics(0.01, margin=0.03), make_metrics()) == []
    assert list_failed_checks(make_metrics(0.01), make_metrics(margin=0.05)) == []
    # the baseline's metric dropped too
    assert list_failed_checks(make_metrics(0.02, baseline=0.015), make_metrics()) == []
    for other in ({"split_method": "random"}, {"task": "rating"}, {"exclude_seen": False}):
        assert list_failed_checks(make_metrics(0.01), make_metrics(**other)) == []
        assert list_failed_checks(make_metrics(0.01), make_metrics(**other), make_metrics()) == ["lift"]


def test_lift_over_a_named_baseline_is_not_compared_with_lift_over_all_time_popularity():
    candidate = make_metrics(0.01, baseline_name="best sellers of 14 days")
    results = run_gate_checks(candidate, [make_metrics()], make_live_metrics(0.1), ListChanges(), GateSettings())
    assert [(result.check, result.passed) for result in results] == [
        ("baseline", True),
        ("live", True),
        ("collapse", True),
    ]
    assert list_failed_checks(candidate, make_metrics(), make_metrics(baseline_name="best sellers of 14 days")) == [
        "lift"
    ]
    assert list_failed_checks(make_metrics(0.2, baseline_name="best sellers"), make_metrics(), churn=0.99) == ["churn"]


def test_a_new_baseline_lowers_the_threshold_only_by_its_improvement():
    previous = make_metrics(baseline_name="best sellers of 28 days")
    assert list_failed_checks(make_metrics(0.01, baseline=0.09, baseline_name="best sellers of 7 days"), previous) == []
    assert list_failed_checks(make_metrics(0.01, baseline_name="best sellers of 7 days"), previous) == ["lift"]


def test_messages_name_the_baseline():
    candidate, previous = (make_metrics(gain, baseline_name="best sellers of 7 days") for gain in (-0.01, 0.06))
    results = run_gate_checks(candidate, [previous], None, ListChanges(), GateSettings())
    assert [result.check for result in results if "best sellers of 7 days" in result.detail] == ["baseline", "lift"]


def test_stored_gate_metadata_may_have_unknown_or_missing_keys():
    expected = make_metrics(baseline_name="best sellers")
    assert (
        GateMetrics.from_metadata(expected.to_metadata() | {"unknown": 1, "lift": [*expected.baseline_gain, "unknown"]})
        == expected
    )
    assert (
        GateMetrics.from_metadata({"lift": list(expected.baseline_gain[:5])}).baseline_gain
        == make_metrics().baseline_gain
    )
    assert GateMetrics.from_metadata({"lift": ["ndcg@20"]}).baseline_gain is None
    assert (
        list_failed_checks(make_metrics(), GateMetrics.from_metadata({}), live=make_live_metrics(0.1), churn=0.3) == []
    )


def test_gate_metrics_keep_the_stored_keys_of_format_1():
    stored = {"task": "ranking", "split": "time", "exclude_seen": False, "lift": ("rmse", 1, 0.2, 0.1, 0.3, "bias")}
    stored |= {"signal": {"5": {"random": 0.1}}, "alike": 0.4, "lasted": {"random": 0.9}, "failed": ["churn"]}
    assert GateMetrics.from_metadata(stored).to_metadata() == stored | {"target_event_types": None}


def test_refit_must_keep_the_evaluated_lists_unless_demand_changed():
    assert list_failed_checks(make_metrics(), refit=RefitOverlap(0.001)) == ["refit"]
    assert list_failed_checks(make_metrics(), refit=RefitOverlap(0.001, 0.3)) == ["refit"]
    assert list_failed_checks(make_metrics(), refit=RefitOverlap(0.3)) == []
    assert list_failed_checks(make_metrics(), refit=RefitOverlap(0, 0)) == []


def test_an_outlier_release_does_not_set_the_expected_gain_but_an_accepted_drop_does():
    assert list_failed_checks(make_metrics(), make_metrics(0.2), make_metrics(), make_metrics()) == []
    assert list_failed_checks(make_metrics(0.01), make_metrics(0.01), make_metrics(), make_metrics()) == ["lift"]
    assert (
        list_failed_checks(
            make_metrics(0.01), make_metrics(0.01, failed_checks=["lift"]), make_metrics(), make_metrics()
        )
        == []
    )


def test_live_check_detects_one_corrupt_day_but_not_gradual_decay_or_noise():
    assert list_failed_checks(make_metrics(), make_metrics(), live=make_live_metrics(0.1, 0.09, 0.11, 0)) == ["live"]
    assert list_failed_checks(make_metrics(), make_metrics(), live=make_live_metrics(0, 0.1)) == ["live"]
    assert list_failed_checks(make_metrics(), make_metrics(), live=make_live_metrics(*[0] * 40)) == ["live"]
    assert (
        list_failed_checks(make_metrics(), make_metrics(), live=make_live_metrics(*np.geomspace(0.1, 0.005, 100))) == []
    )
    assert list_failed_checks(make_metrics(), make_metrics(), live=make_live_metrics(0, error=0.03)) == []
    assert list_failed_checks(make_metrics(), make_metrics(split_method="random"), live=make_live_metrics(0.015)) == []
    # a sale draws most events to a few items
    assert list_failed_checks(make_metrics(), make_metrics(), live=make_live_metrics(0.03, error=0)) == []
    assert not RecallMargin(0, 0, 0.1, 0).is_lost(0.01, 0.25)
    assert (
        list_failed_checks(
            make_metrics(), make_metrics(retained_margin_ratios={"random": 0.1}), live=make_live_metrics(0.01)
        )
        == []
    )


def test_live_rating_errors_far_above_those_on_test_fail():
    def make_rating_metrics(rmse):
        summary = {"expected": {"rmse": 0.9}, "metrics": {"rmse": rmse}, "intervals": {"rmse": [rmse - 0.1, 9]}}
        return LiveMetrics(summary | {"users": 50}, 20, {})

    assert (
        list_failed_checks(make_metrics(), make_metrics(), live=make_rating_metrics(1.0)),
        list_failed_checks(make_metrics(), make_metrics(), live=make_rating_metrics(1.7)),
    ) == ([], ["live"])


def test_collapse_lost_users_and_churn():
    assert list_failed_checks(make_metrics(score_swap_overlap=1.0), make_metrics()) == ["collapse"]
    assert list_failed_checks(make_metrics(score_swap_overlap=1.0), make_metrics(score_swap_overlap=None)) == [
        "collapse"
    ]
    assert list_failed_checks(make_metrics(score_swap_overlap=None), make_metrics()) == []
    assert list_failed_checks(make_metrics(score_swap_overlap=1.0), make_metrics(score_swap_overlap=0.95)) == []
    assert list_failed_checks(make_metrics(), make_metrics(), lost_users=0.3, churn=0.95) == ["lost_users", "churn"]
    # `popular` is replaced by a better model
    assert list_failed_checks(make_metrics(), make_metrics(0, margin=0), churn=0.99) == []


def test_a_collapse_is_detected_although_seen_items_make_the_lists_differ():
    graph = make_graph(make_two_cluster_ratings() > 3)
    assert compute_score_swap_overlap(ItemScorer(graph.popularity), make_dataset(graph), graph.seen_matrix) == 1
    assert (
        compute_score_swap_overlap(fit_named_model("ease", graph).scorer, make_dataset(graph), graph.seen_matrix) < 0.6
    )


def test_churn_is_taken_at_the_shorter_length_and_ignores_excluded_items(tmp_path):
    def write_lists(name, excluded=(), **users):
        (directory := tmp_path / name).mkdir()
        rows = [(user, item, rank + 1, "model") for user, items in users.items() for rank, item in enumerate(items)]
        pl.DataFrame(rows, ["user", "item", "rank", "source"], orient="row").write_parquet(
            directory / "recommendations.parquet"
        )
        pl.DataFrame({"item": ["z", *excluded], "barred": "blocked"}).write_parquet(directory / "rules.parquet")
        return Artifact.write_manifest(directory, {})

    before = write_lists("before", u="abcdef", v="abcdef", gone="abcdef")
    assert compute_churn(before, (after := write_lists("after", u="ba", v="af", new="xy"))) == 1 / 4
    assert compute_churn(after, before) == 1 / 4
    assert compute_churn(before, write_lists("blocked", excluded="b", v="af")) == 0
    assert (compute_lost_user_share(before, after), compute_churn(before, write_lists("others", x="ab"))) == (
        1 / 3,
        None,
    )


def test_baseline_gains_equal_a_reference_computation():
    truth, users = make_graph([[1, 0, 0], [0, 1, 0]]).positive_matrix, torch.arange(2)
    baseline_gain = compute_ranking_gain(
        torch.tensor([[0, 1], [1, 0]]), torch.tensor([[0, 1], [0, 1]]), users, truth, 2, "popular"
    )
    second = 1 / np.log2(3)
    assert baseline_gain[1:5] == pytest.approx(((1 + second) / 2, (1 - second) / 2, 0, 1 - second))

    actual, model_errors, baseline_errors = torch.tensor(
        np.random.default_rng(0).normal(size=(3, 400)) * [[1], [0.1], [1]]
    )
    baseline_gain = compute_rating_gain(
        model_errors + actual,
        baseline_errors + actual,
        Ratings(torch.arange(400) // 4, torch.arange(400), actual),
        "bias",
    )
    assert baseline_gain.low < baseline_gain.gain < baseline_gain.high
    assert baseline_gain.gain == pytest.approx(
        float(baseline_errors.square().mean().sqrt() - model_errors.square().mean().sqrt())
    )


def test_margin_is_zero_on_corrupt_days_and_is_not_reported_lost_on_valid_days():
    rng, user_count, day_count = np.random.default_rng(0), 60, 200
    recommended = np.arange(user_count)[:, None] % 6 * 100 + np.arange(20)
    bestsellers = 990 + (np.arange(user_count)[:, None] + np.arange(10)) % 10
    recommended[:, :5], seen_items = (
        bestsellers[:, :5],
        bestsellers[:, 5:],
    )  # each user has seen five, and is recommended the rest
    lists = pl.DataFrame(
        {"user": np.repeat(range(user_count), 20), "item": recommended.ravel(), "rank": [*range(1, 21)] * user_count}
    )
    seen = pl.DataFrame({"user": np.repeat(range(user_count), 5), "item": seen_items.ravel()})
    user = np.tile(np.repeat(range(user_count), rng.integers(1, 20, user_count)), day_count)
    period, size = np.repeat(range(day_count), len(user) // day_count), len(user)
    random_items, preferred_items = (
        rng.integers(0, 1000, size),
        np.hstack([recommended, seen_items])[user, rng.integers(0, 25, size)],
    )
    valid_items = np.where(rng.random(size) < 0.2, preferred_items, random_items)

    def compute_daily_margins(items, control):
        events = pl.DataFrame({"user": user, "item": items, "period": period}).unique()
        return [margins[control] for margins in compute_recall_margins(lists, events, seen, 20, 1000).values()]

    for control, corrupt in (("random", random_items), ("shuffled", rng.permutation(valid_items))):
        valid_margins, corrupt_margins = (
            compute_daily_margins(valid_items, control),
            compute_daily_margins(corrupt, control),
        )
        expected = np.mean([margin.value for margin in valid_margins])
        assert abs(np.mean([margin.value for margin in corrupt_margins])) < 0.002 < 0.08 < expected
        assert sum(margin.is_lost(expected, 0.25) for margin in valid_margins) == 0
        assert sum(margin.is_lost(expected, 0.25) for margin in corrupt_margins) >= 0.95 * day_count


def test_a_day_with_few_users_is_merged_with_the_previous_day():
    sizes = [3, 30, 25, 4, 40]
    rows = [(date(2024, 1, 1) + timedelta(n), f"{n}-{user}") for n, size in enumerate(sizes) for user in range(size)]
    periods, names = group_days_into_periods(truth := pl.DataFrame(rows, ["day", "user"], orient="row"))
    truth = truth.join(periods, on="day")
    actual = [(names[period], size) for period, size in truth.group_by("period").len().sort("period").iter_rows()]
    assert actual == [("2024-01-02", 30), ("2024-01-03 to 2024-01-04", 29), ("2024-01-05", 40)]


def test_random_items_have_no_margin_even_when_users_have_seen_much_of_a_small_catalogue():
    rng, users = np.random.default_rng(0), np.arange(2000)
    seen = pl.DataFrame({"user": users.repeat(40), "item": np.tile(np.arange(40), len(users))})
    lists = pl.DataFrame({"user": users.repeat(20), "item": np.tile(np.arange(40, 60), len(users))})
    events = pl.DataFrame({"user": users.repeat(3), "item": rng.integers(100, size=6000), "period": 0}).unique()
    margin = compute_recall_margins(lists.with_columns(rank=pl.col("item") - 39), events, seen, 20, 100)[0]["random"]
    assert margin.control == pytest.approx(20 / 60) and abs(margin.value) < 3 * margin.error


def test_a_change_of_target_types_is_not_compared_with_earlier_releases():
    assert list_failed_checks(make_metrics(0.01), make_metrics(), churn=0.99) == ["lift", "churn"]
    assert list_failed_checks(make_metrics(0.01, target_event_types=["buy"]), make_metrics(), churn=0.99) == []


def test_the_refit_overlap_threshold_scales_with_list_stability():
    assert list_failed_checks(make_metrics(), refit=RefitOverlap(0.03)) == ["refit"]
    assert list_failed_checks(make_metrics(), refit=RefitOverlap(0.03, list_stability=0.1)) == []
