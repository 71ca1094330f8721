"""The Great Expectations suite of row rules. Each rule provides an expectation and a mask of violating rows."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl

from recpipe.schemas import reasons


@dataclass(frozen=True)
class RowRule:
    """A constraint on one number per row: it is not null or, if bounds are set, it lies within them."""

    name: str
    reason: str  # the quarantine reason of violating rows
    detail: str
    value: pl.Expr
    low: float | None = None
    high: float | None = None
    max_violation_share: float = 0.0

    @property
    def is_bounded(self) -> bool:
        return self.low is not None or self.high is not None

    def get_violation_mask(self) -> pl.Expr:
        if not self.is_bounded:
            return self.value.is_null()
        low = -float("inf") if self.low is None else self.low
        high = float("inf") if self.high is None else self.high
        return ~self.value.is_between(low, high).fill_null(True)

    def to_expectation(self, sampling_factor: float = 1) -> dict[str, Any]:
        """Return the expectation for a sample with every violating row and 1/`sampling_factor` of the log's length."""
        mostly = max(1 - self.max_violation_share * sampling_factor - 1e-12, 0)  # a share exactly at the limit passes
        arguments = {"column": self.name, "mostly": mostly}
        if not self.is_bounded:
            return {"type": "expect_column_values_to_not_be_null", "kwargs": arguments}
        bounds = {"min_value": self.low, "max_value": self.high}
        return {"type": "expect_column_values_to_be_between", "kwargs": arguments | bounds}


def _make_null_where(condition: pl.Expr) -> pl.Expr:
    return pl.when(~condition.fill_null(False)).then(pl.lit(1, pl.Float32))


ROW_READABLE = RowRule(
    "row_readable",
    reasons.UNPARSABLE,
    "Rows have all their fields, and values parse.",
    _make_null_where(pl.col("problem").is_not_null()),
)
ITEM_PRESENT = RowRule(
    "item_present",
    reasons.MISSING_ITEM,
    "Every row has an item id.",
    _make_null_where(pl.col("item").is_null() & pl.col("problem").is_null()),
)
USER_PRESENT = RowRule(
    "user_present",
    reasons.ANONYMOUS,
    "Anonymous events are normal. They are counted and set aside.",
    _make_null_where(pl.col("user").is_null() & pl.col("problem").is_null()),
    max_violation_share=1,
)
NOT_A_RETURN = RowRule(
    "not_a_return",
    reasons.RETURN,
    "Returns are normal. They are counted and set aside.",
    pl.when(~pl.col("is_dislike")).then("weight"),
    0,
    max_violation_share=1,
)
WEIGHT_NOT_ZERO = RowRule(
    "weight_not_zero",
    reasons.ZERO_WEIGHT,
    "Events of no weight are counted and set aside.",
    _make_null_where(pl.col("weight") == 0),
    max_violation_share=1,
)


def make_rating_scale_rule(low: float, high: float, is_inferred: bool) -> RowRule:
    origin = "inferred; set validate.rating_scale if wrong" if is_inferred else "validate.rating_scale"
    detail = f"Ratings lie between {low:g} and {high:g} ({origin})."
    low, high = pl.Series([low, high], dtype=pl.Float32)  # rounded like the ratings, so the bounds are inclusive
    return RowRule("rating_in_scale", reasons.OUT_OF_SCALE, detail, pl.col("rating"), low, high)


def make_time_range_rule(low: float, high: float) -> RowRule:
    detail = f"Times are neither in the future nor before {datetime.fromtimestamp(low, UTC).year}."
    return RowRule("time_plausible", reasons.IMPLAUSIBLE_TIME, detail, pl.col("timestamp").dt.epoch("s"), low, high)


def make_duplicate_rule(max_violation_share: float) -> RowRule:
    detail = "Few rows equal another in every role. Many suggest files that overlap; see validate.duplicates."
    return RowRule(
        "no_duplicates",
        reasons.DUPLICATE,
        detail,
        _make_null_where(pl.col("duplicate")),
        max_violation_share=max_violation_share,
    )


def make_valid_rows_rule(max_violation_share: float) -> RowRule:
    return RowRule(
        "enough_valid_rows",
        "",
        "",
        _make_null_where(pl.col("reason").is_in(reasons.MALFORMED)),
        max_violation_share=max_violation_share,
    )
