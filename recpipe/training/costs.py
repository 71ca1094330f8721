"""Estimates of a model's work and memory, from the size of the graph.

One unit of work is about a second on one core of a 2021 server. It is an operation count, not a measured time, so
decisions based on it are the same on every machine.
"""

from collections.abc import Sequence
from typing import NamedTuple

VALIDATION_USERS = 5000
_EVALUATED_USERS = 20_000


class GraphSize(NamedTuple):
    users: int
    items: int
    edges: int
    item_pairs: int = 0  # sum of squared user degrees: the pairs that an item similarity search visits
    user_pairs: int = 0

    @property
    def nodes(self) -> int:
        return self.users + self.items

    @property
    def validation_user_count(self) -> int:
        return min(self.users, VALIDATION_USERS)


class Cost(NamedTuple):
    trial: float  # the first fit, including hyperparameter selection
    serving: float  # evaluation, the refit and export
    memory: float  # bytes

    @classmethod
    def from_components(cls, size: GraphSize, first_fit: float, refit: float, per_list: float, memory: float) -> "Cost":
        list_count = size.users + min(size.users, _EVALUATED_USERS)
        return cls(
            first_fit + size.validation_user_count * per_list, refit + list_count * per_list, memory + 150 * size.edges
        )

    @classmethod
    def combine_sequential(cls, costs: Sequence["Cost"]) -> "Cost":
        """Return the cost of fitting models in sequence: the total work and the peak memory."""
        trials, servings, memories = zip(*costs, strict=True)
        return cls(sum(trials), sum(servings), max(memories))

    @property
    def work(self) -> float:
        return self.trial + self.serving


def estimate_dense_list_work(size: GraphSize, width: int) -> float:
    """Return the work of ranking every item for one user by inner products of dimension `width`."""
    return size.items * (2.4e-11 * width + 4e-10)


def estimate_spectrum_work(size: GraphSize, rank: int) -> float:
    return 2e-10 * size.nodes * rank**2 + 1.5e-9 * size.edges * rank


def estimate_softmax_epoch_work(size: GraphSize, width: int, hops: int) -> float:
    return width * (4e-10 * size.edges * (hops + 1) + 3e-8 * size.nodes) + 0.005


def estimate_pairwise_epoch_work(width: int, encoding_work: float, batch_size: int, triple_count: int) -> float:
    """Return the work of one epoch of a pairwise loss. Each step encodes the whole graph, at `encoding_work`."""
    return 6e-9 * width * triple_count + encoding_work * (triple_count // batch_size + 1)


def estimate_training_cost(size: GraphSize, epochs: int, epoch_work: float, width: int, bytes_per_node: float) -> Cost:
    """Return the cost of a gradient-trained model.

    The first fit includes the temperature search and about 20 validation checks. `bytes_per_node` is the encoder's
    memory; the loss holds about nine more copies of the encoder's output.
    """
    validation_work = 20 * size.validation_user_count * estimate_dense_list_work(size, width)
    memory = size.nodes * (bytes_per_node + 36 * width)
    return Cost.from_components(
        size,
        1.75 * epochs * epoch_work + validation_work,
        epochs * epoch_work,
        estimate_dense_list_work(size, width),
        memory,
    )
