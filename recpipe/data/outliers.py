"""Bounds the influence and the cost of users with an outlying number of edges, such as crawlers."""

import numpy as np
import polars as pl

_OUTLIER_RATIO = 15  # of the reference degree; the heaviest users of the public benchmarks are below 12
_MIN_REFERENCE_DEGREE = 20


def subsample_outlier_users(edges: pl.DataFrame) -> pl.DataFrame:
    """Deactivate all but a fixed random sample of each outlier's edges. `edges` is sorted by `user_index`.

    The reference degree is the 99th percentile of user degrees, and never the maximum. A user with more than
    `_OUTLIER_RATIO` times that many edges is an outlier, and the sample has the reference size. An inactive edge has
    weight 0, no rating and `liked` false: no model learns from it, and its item still counts as seen.
    """
    user_indices = edges["user_index"].to_numpy()
    degrees = np.bincount(user_indices)
    descending_degrees = np.sort(degrees[degrees > 0])[::-1]
    if len(descending_degrees) < 2:
        return edges
    reference_degree = max(int(descending_degrees[len(descending_degrees) // 100 + 1]), _MIN_REFERENCE_DEGREE)
    outliers = np.flatnonzero(degrees > _OUTLIER_RATIO * reference_degree)
    if not len(outliers):
        return edges
    is_active, generator = np.ones(edges.height, bool), np.random.default_rng(0)
    for start, degree in zip(np.searchsorted(user_indices, outliers), degrees[outliers], strict=True):
        is_active[start : start + degree] = generator.permutation(degree) < reference_degree
    active_mask = pl.Series(is_active)
    return edges.with_columns(
        weight=pl.when(active_mask).then("weight").otherwise(0),
        rating=pl.when(active_mask).then("rating"),
        liked=pl.col("liked") & active_mask,
    )
