"""Seeded synthetic events with skewed popularity and community structure. This module needs only NumPy.

Items are grouped into niches, and niches into departments. A user has a few niches, mostly in one department. An event
is drawn from one of those niches, from that department or from the whole catalogue, in proportion to a log-normal item
weight. Within a niche, items lie on a line, and a user's events concentrate around one position on it.
"""

from typing import NamedTuple

import numpy as np


class LogShape(NamedTuple):
    user_count: int
    item_count: int
    event_count: int


SIZES = {
    "tiny": LogShape(300, 400, 10_000),
    "small": LogShape(3_000, 4_000, 100_000),
    "medium": LogShape(30_000, 41_000, 1_030_000),  # the shape of Gowalla
    "large": LogShape(300_000, 410_000, 10_300_000),
    "fifth": LogShape(200_000, 20_000, 4_000_000),
    "full": LogShape(1_000_000, 100_000, 20_000_000),
}
ITEMS_PER_NICHE, NICHES_PER_DEPARTMENT, NICHES_PER_USER = 200, 12, 3
SOURCE_PROBABILITIES = (0.7, 0.2, 0.1)  # niche, department, whole catalogue
YEAR_SECONDS = 365 * 86_400


def generate_events(shape: LogShape, seed: int = 0) -> dict[str, np.ndarray]:
    """Return the columns `user`, `item`, `rating` and `timestamp` (Unix seconds), in time order. Some pairs repeat."""
    user_count, item_count, event_count = shape
    rng = np.random.default_rng(seed)
    # Items are numbered niche by niche, so every source is an interval of the cumulative weights.
    cumulative_weights = np.concatenate([[0], rng.lognormal(0, 1.5, item_count).cumsum()])
    niche_count = max(item_count // ITEMS_PER_NICHE, 1)
    widths = rng.lognormal(0, 0.7, niche_count).cumsum()
    starts = cumulative_weights[np.concatenate([[0], widths / widths[-1] * item_count]).astype(int)]

    def get_department_bounds(niche: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first_niche = niche - niche % NICHES_PER_DEPARTMENT
        return starts[first_niche], starts[np.minimum(first_niche + NICHES_PER_DEPARTMENT, niche_count)]

    def find_niche(position: np.ndarray) -> np.ndarray:
        return np.minimum(starts.searchsorted(position, "right") - 1, niche_count - 1)

    low, high = get_department_bounds(find_niche(rng.uniform(0, starts[-1], user_count)))
    centres = rng.uniform(low[:, None], high[:, None], (user_count, NICHES_PER_USER))
    centres[:, -1] = rng.uniform(0, starts[-1], user_count)
    niches = find_niche(centres)

    activity = rng.lognormal(0, 1.0, user_count)
    user = np.arange(user_count).repeat(2 + rng.multinomial(event_count - 2 * user_count, activity / activity.sum()))
    slot = np.minimum(rng.geometric(0.55, event_count), NICHES_PER_USER) - 1
    niche, source = niches[user, slot], rng.choice(len(SOURCE_PROBABILITIES), event_count, p=SOURCE_PROBABILITIES)
    span = starts[niche + 1] - starts[niche]
    offset = (centres[user, slot] - starts[niche] + rng.laplace(0, 0.15 * span)) % np.maximum(span, 1e-9)
    positions = [starts[niche] + offset, rng.uniform(low[user], high[user]), rng.uniform(0, starts[-1], event_count)]
    item = np.minimum(cumulative_weights.searchsorted(np.choose(source, positions), "right") - 1, item_count - 1)

    mean_rating = 4.1 - 0.6 * source + rng.normal(0, 0.4, user_count)[user] + rng.normal(0, 0.4, item_count)[item]
    start_time = rng.uniform(-2 * YEAR_SECONDS, YEAR_SECONDS, user_count).clip(min=0)
    # Ids are shuffled: in niche order, memory access would be unrealistically local.
    columns = {
        "user": rng.permutation(user_count)[user],
        "item": rng.permutation(item_count)[item],
        "rating": (mean_rating + rng.normal(0, 0.7, event_count)).round().clip(1, 5).astype("i1"),
        "timestamp": 1_704_067_200 + rng.uniform(start_time[user], YEAR_SECONDS).astype("i8"),
    }
    order = columns["timestamp"].argsort(kind="stable")
    return {name: values[order] for name, values in columns.items()}
