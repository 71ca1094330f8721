"""Synthetic data for `recpipe demo`: a year of a homeware shop's orders and ratings, and its catalogue."""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

CUSTOMER_COUNT, EVENT_COUNT, SEGMENT_COUNT = 3000, 80_000, 24
START, DAY_COUNT = np.datetime64("2024-01-01T00:00:00"), 366
STYLES = ("Classic", "Compact", "Deluxe", "Everyday", "Heritage", "Nordic", "Pro", "Rustic", "Studio", "Urban")
PRODUCT_TYPES = {
    "Baking": ("Cake Tin", "Mixing Bowl", "Rolling Pin", "Cooling Rack", "Whisk"),
    "Bath": ("Towel", "Bath Mat", "Soap Dish", "Bathrobe", "Mirror"),
    "Bedroom": ("Duvet", "Pillow", "Throw", "Alarm Clock", "Sheet Set"),
    "Camping": ("Tent", "Lantern", "Flask", "Sleeping Bag", "Stove"),
    "Coffee": ("Grinder", "Kettle", "Mug", "French Press", "Milk Frother"),
    "Cooking": ("Skillet", "Chef's Knife", "Stockpot", "Chopping Board", "Wok"),
    "Fitness": ("Yoga Mat", "Kettlebell", "Skipping Rope", "Foam Roller", "Water Bottle"),
    "Garden": ("Trowel", "Watering Can", "Planter", "Pruner", "Bird Feeder"),
    "Office": ("Notebook", "Desk Lamp", "Fountain Pen", "Planner", "Letter Tray"),
    "Pets": ("Dog Bed", "Lead", "Food Bowl", "Scratching Post", "Grooming Brush"),
    "Toys": ("Train Set", "Jigsaw", "Kite", "Building Blocks", "Teddy Bear"),
    "Travel": ("Backpack", "Suitcase", "Wash Bag", "Umbrella", "Passport Holder"),
}

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]


def write_demo_data(output_directory: Path, seed: int = 0) -> tuple[Path, Path]:
    """Write events.csv and catalogue.csv, and return their paths. The bytes depend only on `seed`."""
    rng = np.random.default_rng(seed)
    catalogue = _build_catalogue()
    affinities = _sample_affinities(rng, catalogue)
    customer, item = _sample_purchases(rng, affinities)
    events = pl.DataFrame(
        {
            "customer_id": "C" + pl.Series(customer + 1).cast(pl.String).str.zfill(4),
            "product_id": catalogue["product_id"].gather(item),
            "rating": _sample_ratings(rng, affinities, customer, item),
            "timestamp": _sample_timestamps(rng, customer),
        }
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = output_directory / "events.csv", output_directory / "catalogue.csv"
    _inject_errors(rng, events.sort("timestamp", maintain_order=True)).write_csv(paths[0], datetime_format="%F %T")
    catalogue.drop("style").write_csv(paths[1])
    return paths


def _build_catalogue() -> pl.DataFrame:
    product_types = [(category, product_type) for category, types in PRODUCT_TYPES.items() for product_type in types]
    rows = [
        (f"P{number:03}", f"{style} {product_type}", category, style)
        for number, ((category, product_type), style) in enumerate(product(product_types, STYLES), 1)
    ]
    return pl.DataFrame(rows, schema=["product_id", "title", "category", "style"], orient="row")


def _sample_affinities(rng: np.random.Generator, catalogue: pl.DataFrame) -> FloatArray:
    """Return a (customers, products) matrix.

    A segment prefers two categories, and each customer one more category and two styles.
    """
    category, style = (catalogue[name].rank("dense").to_numpy() - 1 for name in ("category", "style"))

    def sample_preferences(rows: int, option_count: int, count: int) -> FloatArray:
        return (rng.random((rows, option_count)).argsort(axis=1) < count).astype(np.float64)

    segment_affinities = 3.6 * sample_preferences(SEGMENT_COUNT, len(PRODUCT_TYPES), 2)[:, category] + rng.normal(
        0, 0.6, (SEGMENT_COUNT, catalogue.height)
    )
    customer_affinities = (
        1.2 * sample_preferences(CUSTOMER_COUNT, len(PRODUCT_TYPES), 1)[:, category]
        + 1.5 * sample_preferences(CUSTOMER_COUNT, len(STYLES), 2)[:, style]
    )
    affinities: FloatArray = segment_affinities[rng.integers(SEGMENT_COUNT, size=CUSTOMER_COUNT)] + customer_affinities
    return affinities


def _sample_purchases(rng: np.random.Generator, affinities: FloatArray) -> tuple[IntArray, IntArray]:
    """Return customer and item indices with long-tailed frequencies. Sampling with replacement creates repeats."""
    activity = rng.lognormal(0, 0.8, CUSTOMER_COUNT)
    counts = 1 + rng.multinomial(EVENT_COUNT - CUSTOMER_COUNT, activity / activity.sum())
    cumulative_weights = np.exp(affinities + rng.normal(0, 0.7, affinities.shape[1])).cumsum(axis=1)
    items = [
        np.searchsorted(cumulative_weights[index], rng.random(count) * cumulative_weights[index, -1])
        for index, count in enumerate(counts)
    ]
    return np.repeat(np.arange(CUSTOMER_COUNT), counts), np.concatenate(items)


def _sample_ratings(rng: np.random.Generator, affinities: FloatArray, customer: IntArray, item: IntArray) -> pl.Series:
    user_bias, item_bias = 0.4 * rng.standard_normal(CUSTOMER_COUNT), 0.45 * rng.standard_normal(len(affinities.T))
    scores = (
        2.3
        + 0.33 * affinities[customer, item]
        + user_bias[customer]
        + item_bias[item]
        + rng.normal(0, 0.5, EVENT_COUNT)
    )
    ratings = pl.Series(scores.round().clip(1, 5)).cast(pl.Int64)
    return ratings.set(pl.Series(rng.random(EVENT_COUNT) < 0.15), None)


def _sample_timestamps(rng: np.random.Generator, customer: IntArray) -> pl.Series:
    """Return event times that peak in the evening. A quarter of the customers join during the year."""
    join_day = np.where(rng.random(CUSTOMER_COUNT) < 0.25, rng.integers(DAY_COUNT, size=CUSTOMER_COUNT), 0)
    day = rng.integers(join_day[customer], DAY_COUNT)
    second = (rng.triangular(6, 20, 24, EVENT_COUNT) * 3600).astype(np.int64)
    return pl.Series((START + day * 86_400 + second).astype("datetime64[ms]"))


def _inject_errors(rng: np.random.Generator, events: pl.DataFrame) -> pl.DataFrame:
    """Add missing users, out-of-scale ratings and epoch-zero timestamps for validation to quarantine."""
    guests, typos, resets = np.split(rng.choice(EVENT_COUNT, 60, replace=False), [40, 52])
    return events.with_columns(
        events["customer_id"].scatter(guests, None),
        events["rating"].scatter(typos, 55),
        events["timestamp"].cast(pl.Int64).scatter(resets, 0).cast(events["timestamp"].dtype),
    )
