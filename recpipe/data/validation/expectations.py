"""The `checks` table: results of the built-in row rules and of `validate.expectations`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from recpipe.base.errors import UsageError
from recpipe.data.sorted_events import Mask
from recpipe.data.validation.settings import ValidateSettings
from recpipe.schemas import reasons, suite
from recpipe.schemas.events import CHECKS

MAX_DUPLICATE_SHARE = 0.1
SAMPLE_ROWS = 20_000
VALID_SHARE_CHECK, ROWS_LEFT_CHECK = "enough_valid_rows", "rows_left"
MALFORMED_ROW_CHECKS = ("row_readable", "item_present", "rating_in_scale", "time_plausible")
_ID_ERROR = "Its type is unknown, or its arguments do not apply to a column of text ids."
_NOT_ARGUMENTS = ("type", "kwargs", "name", "severity", "meta", "id", "description", "notes", "rendered_content")


class CheckRow(NamedTuple):
    check: str
    expectation: str
    passed: bool
    blocking: bool
    failed_rows: int
    rows: int
    observed: str
    allowed: str
    detail: str


def check_rows(
    log: pl.DataFrame,
    rules: Sequence[suite.RowRule],
    duplicates: Mask,
    clean: pl.DataFrame,
    quarantine: pl.DataFrame,
    settings: ValidateSettings,
) -> pl.DataFrame:
    """Return the `checks` table.

    Row rules never block a run; too many malformed rows, no valid rows, or a failed user expectation do.
    """
    # Without timestamps, a repeated event is indistinguishable from a duplicate.
    allows_duplicates = settings.duplicates == "drop" or not log["timestamp"].count()
    limit = settings.max_rejected_share
    # Only the count is used, so the flags need not be aligned with the rows.
    log = log.with_columns(duplicate=np.pad(duplicates, (0, log.height - len(duplicates))))
    table_rules = [
        suite.make_duplicate_rule(1 if allows_duplicates else MAX_DUPLICATE_SHARE),
        suite.make_valid_rows_rule(limit),
    ]
    *checks, valid_share_check = _run_row_rules(log, [*rules, *table_rules])

    detail = f"At most {limit:.1%} of rows are malformed (validate.max_rejected_share)."
    if not valid_share_check.passed:
        malformed = quarantine.filter(pl.col("reason").is_in(reasons.MALFORMED))
        detail = (
            f"{valid_share_check.failed_rows:,} of {log.height:,} rows are malformed "
            f"({_format_reason_counts(malformed)}). "
            f"validate.max_rejected_share allows {limit:.1%}. Fix the export, check input.columns, or raise the limit."
        )
    rows_left_detail = "Some rows are kept."
    if clean.is_empty():
        rows_left_detail = (
            f"No valid row is left ({_format_reason_counts(quarantine)}). Fix the export, or check the settings."
        )
    rows_left_check = CheckRow(
        ROWS_LEFT_CHECK,
        "",
        clean.height > 0,
        True,
        0,
        log.height,
        f"{clean.height:,} rows",
        "1 or more",
        rows_left_detail,
    )
    checks += [
        valid_share_check._replace(blocking=True, detail=detail),
        rows_left_check,
        *_run_user_expectations(clean, settings.expectations),
    ]
    return pl.DataFrame(checks, schema=pl.Schema(CHECKS), orient="row")


def get_expectation_name(expectation: Mapping[str, Any]) -> str:
    """Return the name by which `--accept` refers to `expectation`."""
    column = _get_arguments(expectation).get("column")
    return str(expectation.get("name") or expectation["type"] + (f":{column}" if column else ""))


def _run_row_rules(rows: pl.DataFrame, rules: Sequence[suite.RowRule]) -> list[CheckRow]:
    """Evaluate `rules` on every flagged row and a sample of the others, which cannot fail them."""
    is_sampled = pl.int_range(pl.len(), dtype=pl.UInt32) % (1 + rows.height // SAMPLE_ROWS) == 0
    sample = rows.filter(pl.col("reason").is_not_null() | pl.col("duplicate") | is_sampled)
    expectations = [rule.to_expectation(rows.height / max(sample.height, 1)) for rule in rules]
    # Strings convert slowly to pandas, and bounds on Float32 columns are compared row by row in Python.
    numbers = sample.select(
        rule.value.cast(pl.Float64 if rule.is_bounded else pl.Float32).alias(rule.name) for rule in rules
    )
    checks = []
    for rule, result in zip(rules, _run_suite(numbers, expectations), strict=True):
        count, kind = int(result.result["unexpected_count"]), result.expectation_config.type
        observed, allowed = _format_row_share(count, rows.height), _format_limit(rule.max_violation_share)
        checks.append(
            CheckRow(rule.name, kind, result.success, False, count, rows.height, observed, allowed, rule.detail)
        )
    return checks


def _run_user_expectations(clean: pl.DataFrame, expectations: Sequence[Mapping[str, Any]]) -> Iterator[CheckRow]:
    for expectation in expectations if clean.height else ():
        name, arguments = get_expectation_name(expectation), _get_arguments(expectation)
        # Results go to webhooks and Prefect. Items count as well, since the two id columns can be swapped.
        reads_ids = bool(re.search(r"\b(user|item)\b", str(arguments)))
        # Converting strings to pandas dominates the cost, so select only the required column.
        rows = clean.select(arguments["column"]) if _reads_single_column(arguments, clean) else clean
        try:
            rows = rows.with_columns(pl.col(pl.Float32).cast(pl.Float64).round_sig_figs(7))
            (result,) = _run_suite(rows, [{"type": expectation["type"], "kwargs": arguments}])
        except Exception as error:  # Great Expectations has no common exception class
            raise _make_expectation_error(name, _ID_ERROR if reads_ids else str(error), clean) from None
        for exception_info in (result.exception_info, *result.exception_info.values()):
            if hasattr(exception_info, "get") and exception_info.get("raised_exception"):
                raise _make_expectation_error(
                    name, _ID_ERROR if reads_ids else exception_info.get("exception_message"), clean
                )
        count = int(result.result.get("unexpected_count") or 0)
        observed = str(result.result.get("observed_value", _format_row_share(count, clean.height)))[:200]
        allowed = ", ".join(f"{key} {value}" for key, value in arguments.items() if key != "column")[:200] or "0 rows"
        if reads_ids and ("row_condition" in arguments or not re.search("_count_|_proportion_", expectation["type"])):
            allowed = "as set in validate.expectations"
            if "observed_value" in result.result:
                observed = "not shown, as it may hold ids"
        detail = f"Your expectation {name}" + (
            "." if result.success else f" is not met: {observed}; allowed: {allowed}."
        )
        blocking = expectation.get("severity", "fail") not in ("warn", "warning", "info")
        yield CheckRow(
            name, expectation["type"], result.success, blocking, count, clean.height, observed, allowed, detail
        )


def _get_arguments(expectation: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the inline arguments of `expectation` with its `kwargs`, the form that Great Expectations saves."""
    inline_arguments = {key: value for key, value in expectation.items() if key not in _NOT_ARGUMENTS}
    return inline_arguments | dict(expectation.get("kwargs", {}))


def _reads_single_column(arguments: Mapping[str, Any], clean: pl.DataFrame) -> bool:
    return arguments.get("column") in clean.columns and "row_condition" not in arguments


def _make_expectation_error(name: str, problem: str, clean: pl.DataFrame) -> UsageError:
    return UsageError(
        f"Cannot check {name} in validate.expectations: {' '.join(problem.split())[:300]} "
        f"Correct it; the columns are {', '.join(clean.columns)}."
    )


def _format_row_share(count: int, rows: int) -> str:
    return f"{count:,} rows ({count / rows:.2%})" if count else "0 rows"


def _format_limit(share: float) -> str:
    return "any" if share == 1 else f"{100 * share:g}% of rows" if share else "0 rows"


def _format_reason_counts(quarantine: pl.DataFrame) -> str:
    counts = quarantine.group_by("reason").agg(pl.len(), pl.col("file", "row").first())
    return "; ".join(
        f"{reason}: {count:,}, first in {file} at row {row:,}"
        for reason, count, file, row in counts.sort("len", "reason", descending=[True, False]).iter_rows()
    )


def _run_suite(rows: pl.DataFrame, expectations: Sequence[dict[str, Any]]) -> list[Any]:
    from recpipe.schemas.suite_runner import run_suite  # a cached stage does not need Great Expectations

    return run_suite(rows, expectations)
