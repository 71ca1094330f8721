from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.data.edges import IdMaps, compute_edge_weights, merge_edges, subsample_users
from recpipe.data.settings import GraphSettings
from recpipe.release.recommender import build_holdout_graph
from recpipe.search.edge_weighting import Weighting, WeightingSearch, list_half_lives
from recpipe.serialization.arrays import build_graph
from tests.support import fit_named_model, make_validation, score_all_users

CPU, NOW = torch.device("cpu"), datetime(2024, 1, 1, tzinfo=UTC)


def make_events(rows, rating=None):
    """Build an event table from (user, item, age in days, weight) rows."""
    rows = [(str(user), str(item), NOW - timedelta(days=float(age)), float(weight)) for user, item, age, weight in rows]
    table = pl.DataFrame(rows, ["user", "item", "timestamp", "weight"], orient="row")
    return table.with_columns(rating=pl.Series(rating or [None] * len(rows), dtype=pl.Float32))


def make_weighted_graph(log, **settings):
    ids = IdMaps.from_events(log)
    return build_graph(compute_edge_weights(merge_edges(log, ids, None), GraphSettings(**settings)), ids, CPU)


def test_weight_halves_per_half_life_since_the_last_event_down_to_a_minimum():
    log = make_events([("u", "a", 0, 1), ("u", "b", 10, 1), ("u", "b", 500, 1), ("u", "c", 9000, 1)])
    weights = make_weighted_graph(log, half_life_days=10).weights
    assert_allclose(weights / weights[0], [1, 0.515, 0.03], rtol=1e-5)
    assert weights.mean() == pytest.approx(1)


def test_log_weighting_dampens_a_large_quantity():
    log = make_events([("u", "a", 0, 1), ("u", "b", 0, 1), ("v", "a", 0, 1), ("v", "c", 0, 1023)])
    assert_allclose(make_weighted_graph(log, weighting="log").weights, [1, 1, 1, 10])


def test_time_decay_applies_to_the_baselines():
    log = make_events([("u", "old", 100, 1), ("v", "old", 100, 1), ("w", "new", 0, 1)])
    for half_life, best in (("none", 1), (10, 0)):
        decayed = make_weighted_graph(log, half_life_days=half_life)
        assert score_all_users(fit_named_model("popular", decayed).scorer, decayed)[0].argmax() == best
    rated = make_events([("u", "a", 100, 1), ("v", "a", 0, 1)], rating=[1, 5])
    assert fit_named_model("bias", make_weighted_graph(rated, half_life_days=10), task="rating").scorer.mean > 4.8


def test_user_sample_contains_the_required_users_and_complete_histories():
    rng = np.random.default_rng(0)
    log = make_events([(user, item, 0, 1) for user in range(400) for item in rng.choice(50, 10, replace=False)])
    ids = IdMaps.from_events(log)
    sampled_ids, edges = subsample_users(
        ids, merge_edges(log, ids, None), 1000, pl.Series(["7", "399", "unknown user"])
    )
    assert {"7", "399"} <= set(sampled_ids.users) and 800 < edges.height < 1200
    pairs = zip(sampled_ids.users[edges["user_index"]], sampled_ids.items[edges["item_index"]], strict=True)
    assert sorted(pairs) == sorted(log.filter(pl.col("user").is_in(sampled_ids.users.implode()))["user", "item"].rows())


@pytest.mark.parametrize("has_drift", [True, False])
def test_half_life_is_selected_only_if_preferences_drift(has_drift):
    rng = np.random.default_rng(0)

    def get_preferred_cluster(user, age):
        return (user + (1 + user // 8 % 7) * (has_drift and age > 60)) % 8

    rows = [
        (u, get_preferred_cluster(u, age) * 25 + rng.integers(25), age, 1)
        for u in range(240)
        for age in rng.uniform(0, 300, 24)
    ]
    log = make_events(rows)
    validation_events = make_events(
        [(u, get_preferred_cluster(u, 0) * 25 + rng.integers(25), -1, 1) for u in range(240) for _ in range(4)]
    )
    validation = make_validation(
        make_weighted_graph(log), build_holdout_graph(validation_events, IdMaps.from_events(log), None, CPU)
    )
    search = WeightingSearch(lambda option: make_weighted_graph(log, **option._asdict()), validation, "ranking")
    chosen = search.select_simplest_option([Weighting("binary", days) for days in ["none", *list_half_lives(300)]])
    assert chosen.half_life_days in ((15, 30, 60) if has_drift else ("none",))
