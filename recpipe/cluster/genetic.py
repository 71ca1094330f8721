"""Genetic k-means on DEAP, with the adaptive rates and the k-means step per generation of Lai et al. (2008)."""

from collections.abc import Callable
from importlib.util import module_from_spec
from operator import attrgetter
from random import Random
from statistics import fmean
from types import SimpleNamespace
from typing import Self

import torch
from deap import base, tools
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from recpipe.cluster.kmeans import compute_min_distances, sample_distant_points, seed_centres, update_centres

_TOURNAMENT_SIZE = 3
_CROSSOVER_RATES = (0.9, 0.6)
_MUTATION_RATES = (0.2, 0.05)


class _Fitness(base.Fitness):  # type: ignore[misc]
    weights = (1.0,)


class _Individual:
    """An evaluated set of centres. It is never modified, so selection may return it more than once."""

    def __init__(self, centres: Tensor, sse: float) -> None:
        self.centres, self.sse = centres, sse
        self.fitness = _Fitness((1 / (1 + sse),))

    def __deepcopy__(self, memo: object) -> Self:
        """Return `self`. `HallOfFame` would otherwise copy the tensor storage of the whole generation."""
        return self


def evolve_centres(
    points: Tensor, cluster_count: int, population_size: int, generation_count: int
) -> tuple[Tensor, list[tuple[float, float]]]:
    """Return the best centres, and the minimum and mean sum of squared errors (SSE) of each generation.

    All randomness derives from torch's generator. The global state of `random` is neither read nor changed.
    """
    generator = Random(int(torch.randint(2**31, ())))
    toolbox = _build_toolbox(points, generator)
    hall_of_fame, logbook, statistics = tools.HallOfFame(1), tools.Logbook(), tools.Statistics(attrgetter("sse"))
    statistics.register("min", min)
    statistics.register("mean", fmean)

    population = toolbox.evaluate(seed_centres(points, cluster_count, population_size))
    for generation in range(generation_count + 1):
        if generation:
            offspring = toolbox.evaluate(update_centres(points, _breed_offspring(population, toolbox, generator))[0])
            population = [*hall_of_fame, *tools.selBest(offspring, population_size - 1)]
        hall_of_fame.update(population)
        logbook.record(generation=generation, **statistics.compile(population))
    return hall_of_fame[0].centres, list(zip(*logbook.select("min", "mean"), strict=True))


def compute_adaptive_rate(
    rates: tuple[float, float], fitness: float, mean_fitness: float, best_fitness: float
) -> float:
    """Return the high rate up to `mean_fitness`, decreasing linearly to the low rate at `best_fitness`."""
    high, low = rates
    if fitness <= mean_fitness or best_fitness <= mean_fitness:
        return high
    return high - (high - low) * (fitness - mean_fitness) / (best_fitness - mean_fitness)


def recombine_centres(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return two children for each pair of parents; all four tensors are (pairs, C, D).

    Centres are unordered, so the parents' centres are matched by minimum squared distance before interpolation.
    """
    matches = [linear_sum_assignment(costs)[1].tolist() for costs in torch.cdist(first, second).square().cpu().numpy()]
    second = second.take_along_dim(torch.tensor(matches, device=first.device)[:, :, None], 1)
    weight = torch.rand(*first.shape[:2], 1, device=first.device)
    return first.lerp(second, weight), second.lerp(first, weight)


def _build_toolbox(points: Tensor, generator: Random) -> base.Toolbox:
    toolbox = base.Toolbox()
    toolbox.register("evaluate", _evaluate_centres, points)
    toolbox.register("select", _load_tournament_selection(generator), tournsize=_TOURNAMENT_SIZE)
    toolbox.register("mate", recombine_centres)
    toolbox.register("mutate", _mutate_centres, points, generator)
    return toolbox


def _load_tournament_selection(generator: Random) -> Callable[..., list[_Individual]]:
    """Return DEAP's `selTournament`, drawing from `generator`.

    DEAP takes no generator: it calls `random.choice`, whose state all threads share. Seeding that state or patching
    DEAP's module would race with them, so this loads a private instance of the module and replaces its `random`.
    """
    spec = tools.selection.__spec__
    selection = module_from_spec(spec)
    spec.loader.exec_module(selection)
    vars(selection)["random"] = SimpleNamespace(choice=lambda individuals: generator.choices(individuals)[0])
    select_tournament: Callable[..., list[_Individual]] = selection.selTournament
    return select_tournament


def _breed_offspring(population: list[_Individual], toolbox: base.Toolbox, generator: Random) -> Tensor:
    """Return (individuals, C, D) centres after selection, crossover and mutation.

    This replaces DEAP's `varAnd`, which has fixed rates and mates one pair at a time.
    """
    fitnesses = [individual.fitness.wvalues[0] for individual in population]
    mean_fitness, best_fitness = fmean(fitnesses), max(fitnesses)
    parents = toolbox.select(population, len(population))
    parent_fitnesses = [parent.fitness.wvalues[0] for parent in parents]
    children = torch.stack([parent.centres for parent in parents])

    def draw_bernoulli(rates: tuple[float, float], fitness: float) -> bool:
        return generator.random() < compute_adaptive_rate(rates, fitness, mean_fitness, best_fitness)

    mating_indices = [
        index
        for index in range(0, len(parents) - 1, 2)
        if draw_bernoulli(_CROSSOVER_RATES, max(parent_fitnesses[index : index + 2]))
    ]
    if mating_indices:
        first = torch.tensor(mating_indices, device=children.device)
        second = first + 1
        children[first], children[second] = toolbox.mate(children[first], children[second])
    for index, fitness in enumerate(parent_fitnesses):
        if draw_bernoulli(_MUTATION_RATES, fitness):
            toolbox.mutate(children[index])
    return children


def _mutate_centres(points: Tensor, generator: Random, centres: Tensor) -> None:
    """Replace a random row of `centres`, in place, with a point sampled by its squared distance from them."""
    centres[generator.randrange(len(centres))] = sample_distant_points(
        points, compute_min_distances(points, centres[None])
    )[0, 0]


def _evaluate_centres(points: Tensor, centre_sets: Tensor) -> list[_Individual]:
    errors = compute_min_distances(points, centre_sets).sum(1).tolist()
    return [_Individual(centres, sse) for centres, sse in zip(centre_sets, errors, strict=True)]
