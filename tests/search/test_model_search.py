"""The model search's decisions, given fixed validation metrics."""

import pytest

from recpipe.base.errors import TrainingError, UsageError
from recpipe.config.load import load_settings
from recpipe.models.auto.settings import AutoSettings
from recpipe.search.model_search import ModelSearch, ValidationMetrics
from recpipe.search.resource_limits import ResourceLimits, estimate_total_memory
from recpipe.search.reuse import find_search_reason, get_search_settings, has_dropped
from recpipe.training.costs import GraphSize

SMALL, LARGE, HUGE = (
    GraphSize(500, 800, 20_000),
    GraphSize(30_000, 41_000, 650_000),
    GraphSize(1_000_000, 100_000, 16_000_000),
)
HIGH_LIMITS = ResourceLimits(memory=1e12, seconds=1e9, cores=2)


class FakeEvaluator:
    def __init__(self, values, pairs=10_000, weights=None, tails=None):
        self.values, self.pairs, self.weights, self.tails, self.fitted = values, pairs, weights or {}, tails or {}, []

    def __call__(self, model, is_augmented=False):
        self.fitted.append(name := model.name + "+" * is_augmented)
        if name in self.values and self.values[name] is None:
            raise TrainingError
        return ValidationMetrics(
            "metric", self.values.get(name, 0.1), self.tails.get(name, 0), self.pairs, {"augmented": is_augmented}
        )

    def select_hyperparameters(self, model):
        self.members = [member.name for member in model.members]
        return {"weights": [self.weights.pop(name, 0.0) for name in self.members], "popularity": 0.0, "trend": 0.0}


def make_search(evaluator, size=SMALL, task="ranking", limits=HIGH_LIMITS, **settings):
    return ModelSearch(AutoSettings(name="auto", **settings), task, size, evaluator, limits)


def get_outcomes(search):
    return {row["candidate"]: row["outcome"] for row in search.report_rows}


def test_best_candidate_has_the_highest_ndcg_or_the_lowest_rmse():
    assert make_search(FakeEvaluator({"als": 0.11})).select_single_model().model.name == "als"
    assert make_search(FakeEvaluator({"gin": 0.099}), task="rating").select_single_model().model.name == "gin"


def test_diverged_candidate_is_dropped_and_the_search_continues():
    search = make_search(FakeEvaluator({"lightgcn": None, "ease": 0.2}))
    assert (
        search.select_single_model().model.name == "ease" and get_outcomes(search)["lightgcn"] == "dropped: it diverged"
    )


def test_weak_proxy_model_skips_its_dependants_and_is_excluded_from_the_blend():
    evaluator = FakeEvaluator({"spectral": 0.05, "blend": 0.11}, weights={"lightgcn": 0.6, "als": 0.4})
    winner = (search := make_search(evaluator)).select_blend(search.select_single_model())
    assert "gde" in evaluator.fitted and "ease" not in evaluator.fitted and "spectral" not in evaluator.members
    assert (
        get_outcomes(search)["spectral"] == "dropped: 50% behind"
        and "spectral is 50% behind" in get_outcomes(search)["ease"]
    )
    assert [member.name for member in winner.model.members] == ["lightgcn", "als"]
    assert "9.1% better" in search.explain_selection(winner)


@pytest.mark.parametrize(("blend", "winner"), [(0.0995, "blend"), (0.097, "lightgcn")])
def test_blend_is_rejected_only_if_it_is_worse_by_more_than_the_noise(blend, winner):
    search = make_search(FakeEvaluator({"blend": blend}, weights={"lightgcn": 0.5, "spectral": 0.5}))
    assert search.select_blend(search.select_single_model()).model.name == winner


def test_candidate_count_increases_with_effort_and_decreases_with_graph_size():
    def list_fitted_models(size, effort):
        make_search(evaluator := FakeEvaluator({}), size, effort=effort).select_single_model()
        return evaluator.fitted

    assert list_fitted_models(LARGE, "quick") == ["lightgcn", "item-knn", "als"]
    assert (
        list_fitted_models(LARGE, "normal") == ["lightgcn", "spectral", "als"]
        and len(list_fitted_models(LARGE, "thorough")) > 3
    )
    assert "ease" in list_fitted_models(SMALL, "normal") and "ease" not in list_fitted_models(LARGE, "thorough")
    assert list_fitted_models(HUGE, "normal") == ["lightgcn", "item-knn", "als"]


def test_lower_memory_limits_select_a_smaller_form_then_another_model_then_raise():
    def get_first_model(memory):
        (search := make_search(FakeEvaluator({}), HUGE, limits=ResourceLimits(memory, 1e9, 2))).select_single_model()
        return search.results[0].model

    required_memory = [
        estimate_total_memory(form.estimate_cost(HUGE, "ranking"))
        for form in AutoSettings(name="auto").list_candidates("ranking")[0].variants
    ]
    assert [get_first_model(memory).dim for memory in required_memory] == [64, 32]
    assert get_first_model(required_memory[1] - 1).name != "lightgcn"
    with pytest.raises(UsageError, match=r"auto cannot be fitted.*limits.memory_gb is 0.1. No model fits"):
        get_first_model(1e8)


def test_total_work_is_within_the_time_limit():
    def compute_total_work(limits):
        (search := make_search(FakeEvaluator({}), LARGE, limits=limits)).select_single_model()
        return sum(entry.cost.work for entry in search.results)

    assert compute_total_work(ResourceLimits(1e12, 120, 1)) <= 120 < compute_total_work(HIGH_LIMITS)


def test_als_is_evaluated_after_the_budget_is_spent():
    make_search(evaluator := FakeEvaluator({}), GraphSize(13_000, 22_000, 507_000)).select_single_model()
    assert evaluator.fitted == ["lightgcn", "spectral", "als"]


def test_candidate_above_the_memory_limit_is_skipped():
    (
        search := make_search(FakeEvaluator({}), GraphSize(2000, 3000, 50_000), effort="thorough", memory_gb=0.1)
    ).select_single_model()
    assert get_outcomes(search)["ease"] == "not tried: too large for model.memory_gb"


@pytest.mark.parametrize(
    ("value", "tail", "is_selected"), [(0.0995, 0.2, True), (0.0991, 0.2, False), (0.1, 0.0, False)]
)
def test_galore_is_selected_if_the_tail_improves_within_the_accuracy_loss_limit(value, tail, is_selected):
    search = make_search(FakeEvaluator({"lightgcn+": value}, pairs=100_000, tails={"lightgcn+": tail}))
    assert search.select_galore(search.select_single_model(), max_accuracy_loss=0.01).is_augmented == is_selected


@pytest.mark.parametrize("metric", ["tail_share", "coverage"])
def test_galore_is_rejected_if_it_lists_less_of_the_tail_than_the_winner(metric):
    evaluator = FakeEvaluator({}, pairs=100_000, tails={"lightgcn+": 0.2})
    search = make_search(
        lambda model, is_augmented: evaluator(model, is_augmented)._replace(**{metric: 0.3 if is_augmented else 0.4})
    )
    assert not search.select_galore(search.select_single_model(), max_accuracy_loss=0.01).is_augmented


def make_baseline_evaluator(value):
    hyperparameters = {"popularity_half_life_days": 8.0, "own_items_first": False}
    return lambda model: ValidationMetrics("metric", value, 0, 10_000, hyperparameters)


@pytest.mark.parametrize(
    ("task", "baseline_value", "expected"),
    [("ranking", 0.1005, "lightgcn"), ("ranking", 0.11, "popular"), ("rating", 0.11, "sage"), ("rating", 0.09, "bias")],
)
def test_the_baseline_replaces_a_winner_that_is_clearly_worse(task, baseline_value, expected):
    search = make_search(FakeEvaluator({}), task=task)
    winner = search.apply_baseline(search.select_single_model(), make_baseline_evaluator(baseline_value))
    assert winner.model.name == expected
    assert ("clearly better" in search.explain_selection(winner)) == (expected in ("popular", "bias"))


def test_the_search_ends_and_serves_the_baseline_if_models_have_no_hit():
    search = make_search(evaluator := FakeEvaluator({"lightgcn": 0.0, "spectral": 0.0}))
    winner = search.apply_baseline(
        search.select_galore(search.select_blend(search.select_single_model()), 0.01), make_baseline_evaluator(0.0)
    )
    assert evaluator.fitted == ["lightgcn", "spectral"] and winner.model.name == "popular"
    assert "no model had a hit" in search.explain_selection(winner) and get_outcomes(search)["the baseline"] == "chosen"
    assert find_search_reason(
        {"chosen": {}, "asked": "a", "reused": 0, "no_hits": True}, "a", 7, last_run_failed_gate=False
    )


@pytest.mark.parametrize(
    ("key", "value", "invalidates"),
    [
        ("input.event_weights", {"view": 0.1}, True),
        ("input.filter", "country = 'FR'", True),
        ("limits.hours", 1, True),
        ("limits.memory_gb", 2, True),
        ("validate.min_user_interactions", 3, True),
        ("split.method", "random", True),
        ("export.exclude_seen", False, True),
        ("input.interactions", ["tomorrow.csv"], False),
        ("input.items", "items.csv", False),
        ("validate.max_rejected_share", 0.5, False),
        ("model.search_every", 3, False),
        ("export.k", 5, False),
        ("gate.enabled", False, False),
    ],
)
def test_only_settings_that_affect_the_search_invalidate_its_choice(key, value, invalidates):
    default, changed = (get_search_settings(load_settings(None, tree), "ranking") for tree in ({}, {key: value}))
    assert (default != changed) == invalidates


def test_few_validation_pairs_shorten_the_search_and_are_reported():
    evaluator = FakeEvaluator({}, pairs=20)
    winner = (search := make_search(evaluator)).select_single_model()
    assert len(evaluator.fitted) == 2 and "too few pairs to compare" in search.explain_selection(winner)


def test_search_is_repeated_after_the_interval_a_gate_failure_or_a_settings_change():
    last_search = {"chosen": {}, "asked": "a", "reused": 5, "validation": 0.1}
    assert find_search_reason(last_search, "a", 7, last_run_failed_gate=False) is None
    assert all(
        find_search_reason(*case)
        for case in [(last_search, "a", 6, False), (last_search, "b", 7, False), (last_search, "a", 7, True)]
    )
    assert find_search_reason({}, "a", 7, False)
    assert has_dropped(last_search, 0.07, "ranking") and not has_dropped(last_search, 0.09, "ranking")
    assert has_dropped(last_search, 0.11, "rating") and not has_dropped(last_search, 0.07, "rating")


@pytest.mark.parametrize(("rerank_value", "expected"), [(0.2, "rerank"), (0.1101, "rerank"), (0.105, "blend")])
def test_reranker_is_selected_only_if_it_beats_the_blend_of_graph_models(rerank_value, expected):
    evaluator = FakeEvaluator({"rerank": rerank_value, "blend": 0.11}, weights={"lightgcn": 0.6, "als": 0.4})
    search = make_search(evaluator)
    search.is_chronological = True
    assert search.select_blend(search.select_single_model()).model.name == expected
    assert "rerank" not in getattr(evaluator, "members", [])


def test_reranker_is_not_evaluated_after_a_random_split():
    make_search(evaluator := FakeEvaluator({"rerank": 0.2})).select_single_model()
    assert "lightgcn" in evaluator.fitted and "rerank" not in evaluator.fitted
