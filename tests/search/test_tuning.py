import json

import numpy as np
import polars as pl
import pytest

from recpipe.base.errors import TrainingError
from recpipe.base.progress import report_validation_metric
from recpipe.models.registry import MODELS, parse_model_settings
from recpipe.search.leaderboard import rank_models
from recpipe.search.tuning import find_best_trial, run_remaining_trials, run_trial
from recpipe.training.settings import Range

SPACE = {"x": Range(0.0, 1.0), "n": Range(1, 4), "kind": ["a", "b"]}


def evaluate_objective(settings):
    if settings.get("n") == 4:
        raise TrainingError
    value = 1 - abs(settings.get("x", 0) - 0.7)
    for fraction_done in (0.3, 0.6, 1.0):
        report_validation_metric(fraction_done, value * fraction_done)
    return value


def make_batch_runner(seed):
    return lambda numbers, earlier_trials: [
        run_trial(number, earlier_trials, SPACE, evaluate_objective, "ranking", seed) for number in numbers
    ]


def test_tuning_starts_from_defaults_prunes_handles_divergence_and_finds_the_optimum():
    trials = list(run_remaining_trials([], 25, 1, make_batch_runner(0)))
    assert trials[0]["settings"] == {} and {trial["state"] for trial in trials} == {"complete", "pruned", "diverged"}
    assert all(len(trial["checkpoints"]) < 3 for trial in trials if trial["state"] == "pruned")
    assert find_best_trial(trials, "ranking")["settings"]["x"] == pytest.approx(0.7, abs=0.05)
    assert find_best_trial(trials, "rating")["settings"] == {}


@pytest.mark.parametrize("batch_size", [1, 3])
def test_resumed_study_equals_an_uninterrupted_study(batch_size):
    def round_trip_json(trials):
        return json.loads(json.dumps(list(trials)))

    uninterrupted = round_trip_json(run_remaining_trials([], 12, batch_size, make_batch_runner(3)))
    assert (
        round_trip_json(run_remaining_trials(uninterrupted[:8], 12, batch_size, make_batch_runner(3)))
        == uninterrupted[8:]
    )


@pytest.mark.parametrize(("name", "task"), [(name, task) for name, model in MODELS.items() for task in model.tasks])
def test_search_space_bounds_are_valid_settings(name, task):
    for key, values in parse_model_settings(name).get_search_space(task).items():
        for value in values:
            assert getattr(parse_model_settings({"name": name, key: value}), key) == value


def test_paired_intervals_detect_a_difference_that_unpaired_intervals_do_not():
    rng = np.random.default_rng(0)
    base, jitter = rng.random(500), rng.normal(0, 0.05, 500)
    models = {"behind": base - 0.01 + jitter / 5, "best": base, "tied": base + jitter - jitter.mean() - 0.001}
    rows = {name: pl.DataFrame({"user": range(500), "total": total, "count": 1}) for name, total in models.items()}
    best, tied, behind = rank_models(
        {name: frame.sample(fraction=1, shuffle=True, seed=len(name)) for name, frame in rows.items()}, "ranking"
    )
    assert (best.model, tied.is_clearly_behind, behind.is_clearly_behind) == ("best", False, True)
    assert behind.high > best.low
    differences = models["behind"] - base
    assert behind.difference_high - behind.difference == pytest.approx(1.96 * differences.std() / 500**0.5, rel=0.15)


def test_ratings_are_ranked_by_pooled_rmse_over_all_folds():
    rows = {
        "worse": pl.DataFrame({"user": ["a", "b", "a"], "total": [8.0, 4.0, 4.0], "count": [2, 1, 1]}),
        "better": pl.DataFrame({"user": ["a", "b", "a"], "total": [2.0, 1.0, 1.0], "count": [2, 1, 1]}),
    }
    assert [(entry.model, entry.value, entry.difference) for entry in rank_models(rows, "rating")] == [
        ("better", 1, 0),
        ("worse", 2, 1),
    ]
