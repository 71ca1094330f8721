"""Inference of the rating scale, and of the meaning of a zero rating."""

import math

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.data.validation.settings import ValidateSettings

SCALE_MAXIMA = (5.0, 10.0, 100.0)
MIN_ZERO_COUNT = 10  # fewer zero ratings are no evidence of a convention
AMBIGUOUS_ZERO_SHARE = 0.05


def infer_rating_scale(ratings: pl.Series) -> tuple[float, float] | None:
    """Return the smallest common scale that contains 95% of `ratings`. It always includes 0."""
    max_outliers = math.ceil(0.05 * (ratings.count() - 1))
    for high in SCALE_MAXIMA:
        if max((ratings > high).sum(), (ratings < -high).sum()) <= max_outliers:
            return -high if (ratings < 0).sum() > max_outliers else 0.0, high
    return None


def are_zeros_unrated(ratings: pl.Series, settings: ValidateSettings) -> bool:
    """Return whether a rating of 0 means "unrated". Raise UsageError if `ratings` support both meanings."""
    if settings.zero_rating != "auto":
        return settings.zero_rating == "unrated"
    scale, zero_count = settings.rating_scale, int((ratings == 0).sum())
    if zero_count < MIN_ZERO_COUNT or (scale and scale[0] <= 0):
        return False
    if scale:
        return True
    nonzero = ratings.filter(ratings != 0)
    top = nonzero.quantile(0.95) or 0
    if top <= 1 or (nonzero < 0).sum() > 0.05 * len(nonzero):  # a binary or a signed scale
        return False
    # The lowest rating of a scale is not much more frequent than the next one.
    next_step_count = (nonzero <= max(1, top / 10)).sum()
    if top >= 4 and nonzero.n_unique() > 1 and zero_count > 2 * next_step_count:
        return True
    if zero_count < AMBIGUOUS_ZERO_SHARE * ratings.count():
        return False
    raise UsageError(
        f"{zero_count:,} of {ratings.count():,} ratings are 0, which could mean unrated or the lowest rating. "
        "Choose: --set validate.zero_rating=unrated or --set validate.zero_rating=lowest"
    )
