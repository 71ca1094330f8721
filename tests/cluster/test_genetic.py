"""The genetic search is reproducible, and isolated from the global state of `random`."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from deap import tools
from sklearn.cluster import KMeans

from recpipe.cluster import genetic
from recpipe.kernels.runtime import seed_torch


def make_blobs(seed):
    with seed_torch(seed):
        return 2 * torch.randn(12, 6)[torch.arange(600) % 12] + torch.randn(600, 6)


def run_search(points, seed):
    with seed_torch(seed):
        centres, history = genetic.evolve_centres(points, 12, 20, 15)
    return centres.tolist(), history


def test_result_depends_on_the_torch_seed_and_not_on_the_global_random_state():
    points = make_blobs(0)
    expected = run_search(points, seed=1)
    random.random()
    assert run_search(points, seed=1) == expected
    assert run_search(points, seed=2) != expected


def test_search_and_a_thread_that_draws_from_random_do_not_affect_each_other(monkeypatch):
    points = make_blobs(0)
    expected = run_search(points, seed=1)
    reference_generator, draws = random.Random(), []
    reference_generator.setstate(random.getstate())
    is_greater = genetic._Fitness.__gt__

    def compare_after_concurrent_draw(fitness, other):
        # Tournaments compare fitnesses between their draws, so the other thread draws during every selection.
        draws.append(pool.submit(random.random).result())
        return is_greater(fitness, other)

    monkeypatch.setattr(genetic._Fitness, "__gt__", compare_after_concurrent_draw)
    with ThreadPoolExecutor(1) as pool:
        assert run_search(points, seed=1) == expected
    assert draws and draws == [reference_generator.random() for _ in draws]


def test_search_changes_neither_the_global_random_state_nor_deap():
    state = random.getstate()
    run_search(make_blobs(0), seed=1)
    assert random.getstate() == state
    assert tools.selection.random is random


@pytest.mark.parametrize("seed", range(3))
def test_returned_centres_have_the_lowest_logged_sse_and_match_scikit_learn(seed):
    points = make_blobs(seed)
    centres, history = run_search(points, seed)
    sse = float(torch.cdist(points, torch.tensor(centres)).amin(1).square().sum())
    assert len(history) == 16  # the initial population and 15 generations
    assert history[0][0] < history[0][1]  # (minimum, mean)
    assert sse == pytest.approx(min(min_sse for min_sse, _ in history), rel=1e-4)
    assert sse < 1.005 * KMeans(12, n_init=10, random_state=0).fit(points).inertia_
