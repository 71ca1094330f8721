import random
import subprocess
import sys
from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recpipe.base.errors import UsageError
from recpipe.data.as_of import parse_as_of
from recpipe.data.validation.rows import ValidationContext, validate_events
from recpipe.data.validation.settings import ValidateSettings
from recpipe.schemas.events import CHECKS, CLEAN, QUARANTINE

HEADER = "user,item,rating,weight,timestamp\n"
VALID_ROWS = [f"u{row % 7},i{row % 5},{1 + row % 5},{1 + row % 3},{1700000000 + row % 4}" for row in range(200)]
INVALID_ROWS = {
    ",i,3,1,1700000000": "missing user",
    "u,,3,1,1700000000": "missing item",
    "u,i,good,1,1700000000": "unparsable value",
    "u,i,3,1,2024-02-30": "unparsable value",
    "u,i,3": "ragged row",
    "u,i,55,1,1700000000": "rating out of scale",
    "u,i,-1,1,1700000000": "rating out of scale",
    "u,i,3,0,1700000000": "zero weight",
    "u,i,3,-2,1700000000": "return",
    "u,i,3,1,1700000000000": "implausible time",
    "u,i,3,1,0": "implausible time",
    "u,i,3,1,2199-12-31": "implausible time",
}


@pytest.fixture
def validate_rows(read_log):
    def validate_rows(rows, header=HEADER, input_settings=None, context=None, **settings):
        events = read_log(header + "\n".join(rows) + "\n", with_positions=True, **input_settings or {})
        return validate_events(events, ValidateSettings(**settings), ValidationContext(["log.csv"], **context or {}))

    return validate_rows


def get_blocking_failures(result):
    return dict(result.checks.filter(pl.col("blocking") & ~pl.col("passed")).select("check", "detail").rows())


def get_quarantine_reasons(result):
    return dict(result.quarantine.select("row", "reason").rows())


@pytest.mark.parametrize("seed", range(3))
def test_every_row_is_kept_or_rejected_with_its_reason(validate_rows, seed):
    rows = random.Random(seed).sample([*VALID_ROWS, *INVALID_ROWS], len(VALID_ROWS) + len(INVALID_ROWS))
    result = validate_rows(rows)
    assert result.clean.height == len(VALID_ROWS)
    expected = [("log.csv", number, INVALID_ROWS[row]) for number, row in enumerate(rows, 2) if row in INVALID_ROWS]
    assert result.quarantine.select("file", "row", "reason").rows() == expected
    for frame, schema in ((result.clean, CLEAN), (result.quarantine, QUARANTINE), (result.checks, CHECKS)):
        assert frame.schema == pl.Schema(schema)
    assert not get_blocking_failures(result)


@pytest.mark.parametrize("sample", [10, 20_000])
def test_the_suite_counts_the_rows_that_break_each_rule(validate_rows, sample, monkeypatch):
    monkeypatch.setattr("recpipe.data.validation.expectations.SAMPLE_ROWS", sample)
    checks = validate_rows([*VALID_ROWS, *INVALID_ROWS]).checks
    assert dict(checks.select("check", "failed_rows").rows()) == {
        "row_readable": 4,
        "user_present": 1,
        "item_present": 1,
        "rating_in_scale": 2,
        "not_a_return": 1,
        "weight_not_zero": 1,
        "no_duplicates": len(VALID_ROWS) - len(set(VALID_ROWS)),
        "rows_left": 0,
        "time_plausible": 2,
        "enough_valid_rows": len(INVALID_ROWS) - 3,
    }
    unmet = checks.filter(~pl.col("passed"))["check"].to_list()
    assert unmet == ["row_readable", "item_present", "rating_in_scale", "time_plausible"]
    assert checks.filter(check="enough_valid_rows").select("observed", "allowed").row(0) == (
        "9 rows (4.25%)",
        "10% of rows",
    )


def test_blanks_zeros_and_repeats_are_kept(validate_rows):
    result = validate_rows(["u,i,0,1,1700000000", "u,i,0,1,1700000000", "u,i,,,"])
    assert result.clean["rating"].to_list() == [None, 0, 0]
    assert result.checks.filter(~pl.col("passed"))["check"].to_list() == ["no_duplicates"]
    assert not get_blocking_failures(result)


def test_shuffling_the_input_changes_only_the_positions(validate_rows):
    rows = [*VALID_ROWS, "u1,i1,,,", "u1,i1,0,1,", "u1,i1,-0,1,"]
    first, second = (validate_rows(order).clean.drop("position") for order in (rows, rows[::-1]))
    assert_frame_equal(first, second)
    assert first.write_csv() == second.write_csv()
    assert_frame_equal(first, first.sort("user", "item", "timestamp", "rating", "weight"))


@pytest.mark.parametrize(
    ("ratings", "rejected"),
    [([4, 5, 55, 3], [55]), ([0, 7, 10, 9], []), ([-9.5, -3, 8, 10], []), ([20, 85, 100], []), ([900, 1500], [])],
)
def test_a_scale_is_inferred_from_the_bulk_of_the_ratings(validate_rows, ratings, rejected):
    assert validate_rows([f"u,i,{rating},," for rating in ratings]).quarantine["rating"].to_list() == rejected


def test_a_given_scale_includes_its_ends(validate_rows):
    result = validate_rows([f"u,i,{rating},," for rating in (0, 0.1, 0.7, 0.8)], rating_scale=(0.1, 0.7))
    assert result.quarantine["row"].to_list() == [2, 5]


def test_seconds_among_milliseconds_are_flagged(validate_rows):
    result = validate_rows([f"u,i,,,{time}" for time in (1700000000000, 1700000000, 1700000000001)])
    assert result.quarantine.select("row", "reason").rows() == [(3, "implausible time")]


def test_times_that_merely_count_steps_are_kept(validate_rows):
    assert validate_rows([f"u,i,,,{step}" for step in range(5)]).quarantine.is_empty()


def test_given_a_date_events_after_tomorrow_are_flagged(validate_rows):
    rows = ["u,i,,,2024-03-01", "u,i,,,2024-03-02 23:59:59", "u,i,,,2024-03-03"]
    assert validate_rows(rows).quarantine.is_empty()
    assert validate_rows(rows, context={"now": datetime(2024, 3, 1, tzinfo=UTC)}).quarantine["row"].to_list() == [4]


@pytest.mark.parametrize(("bad", "limit", "passes"), [(20, 0.1, True), (21, 0.1, False), (60, 0.3, True)])
def test_malformed_rows_pass_up_to_the_limit(validate_rows, bad, limit, passes, monkeypatch):
    monkeypatch.setattr("recpipe.data.validation.expectations.SAMPLE_ROWS", 10)
    failures = get_blocking_failures(validate_rows(VALID_ROWS[bad:] + ["u,,,,"] * bad, max_rejected_share=limit))
    assert list(failures) == ([] if passes else ["enough_valid_rows"])
    assert passes or "21 of 200 rows are malformed (missing item: 21, first in log.csv at row 181" in str(failures)


def test_anonymous_events_and_returns_never_stop_a_run_that_keeps_a_row(validate_rows):
    rows = [",i,,,"] * 50 + ["u,i,,-1,"] * 50
    assert not get_blocking_failures(validate_rows([*rows, "u,i,,1,"]))
    assert "missing user: 50" in get_blocking_failures(validate_rows(rows))["rows_left"]


def test_events_after_as_of_are_excluded_before_checks(validate_rows):
    rows = ["u,i,,,2024-03-01 23:59:59", "u,i,,,", *["u,,,,2024-03-02 00:00:00"] * 3]
    result = validate_rows(
        rows, input_settings={"timezone": "Asia/Tokyo"}, context={"as_of": parse_as_of("2024-03-01", "Asia/Tokyo")}
    )
    assert get_quarantine_reasons(result) == dict.fromkeys([4, 5, 6], "after as-of")
    assert result.checks["passed"].all()
    assert (
        "after as-of: 1"
        in get_blocking_failures(validate_rows(rows[:1], context={"as_of": parse_as_of("2020-01-01", "UTC")}))[
            "rows_left"
        ]
    )


def test_as_of_must_be_a_time_and_needs_a_log_with_times(validate_rows):
    assert parse_as_of("2024-06-01T01:00+02:00", "Asia/Tokyo") == datetime(2024, 5, 31, 23, tzinfo=UTC)
    with pytest.raises(UsageError, match="not a time"):
        parse_as_of("01/02/2024", "UTC")
    with pytest.raises(UsageError, match="needs times"):
        validate_rows(["u,i,,,"], context={"as_of": datetime.now(UTC)})


SHOP = "CustomerID,StockCode,Quantity,InvoiceDate,InvoiceNo,Unit Price,Country\n"
SALES = ["1,85A,6,2024-01-01,10,9.75,France", "2,POST,1,2024-02-01,C11,10,Spain", "3,71,many,2024-03-01,12,0,"]


@pytest.mark.parametrize(
    ("condition", "reasons"),
    [
        ("country = 'France'", {3: "filtered out", 4: "unparsable value"}),
        (""""Unit Price" > 9.8""", {2: "filtered out", 4: "filtered out"}),
        ("InvoiceNo NOT LIKE 'C%' AND unit_price > 0", {3: "filtered out", 4: "filtered out"}),
        ("user <> '1' AND timestamp < '2024-02-15'", {2: "filtered out", 4: "filtered out"}),
        ("item NOT IN ('POST', '71')", {3: "filtered out", 4: "filtered out"}),
        ("InvoiceDate >= '2024-02-01' AND Quantity < 5", {2: "filtered out", 4: "unparsable value"}),
    ],
)
def test_a_filter_takes_roles_and_the_files_own_columns(validate_rows, condition, reasons):
    assert get_quarantine_reasons(validate_rows(SALES, SHOP, {"filter": condition})) == reasons


@pytest.mark.parametrize("condition", ["Country = France", "Country ==== 1", "Country", "1 = 1", "item > 3 OR"])
def test_invalid_filter_error_names_the_setting(read_log, condition):
    with pytest.raises(UsageError, match=r"input\.filter"):
        read_log(SHOP + SALES[0], filter=condition)


def test_event_weights_multiply_amounts(validate_rows):
    rows = ["u,a,Buy,2", "u,b,view,", "u,c,cart,", "u,d,scroll,3", "u,e,refund,1", "u,f,cancel,-1"]
    weights = {"buy": 5, "view": 0.5, "scroll": 0, "cancel": -1}
    result = validate_rows(rows, "user,item,event,quantity\n", context={"event_weights": weights})
    assert result.clean.select("item", "weight").rows() == [("a", 10), ("b", 0.5), ("c", 1)]
    assert get_quarantine_reasons(result) == {5: "zero weight", 6: "return", 7: "return"}


def test_event_weights_without_event_types_are_refused(read_log):
    with pytest.raises(UsageError, match=r"input\.columns\.event"):
        read_log("user,item\n1,2\n", event_weights={"buy": 2})


def test_duplicates_and_wholly_returned_purchases_are_dropped_on_request(validate_rows):
    rows = ["u,a,,2,", "u,a,,2,", "u,a,,-1,", "u,b,,1,", "u,b,,2,", "u,b,,-3,", "v,b,,1,"]
    assert get_quarantine_reasons(validate_rows(rows)) == {4: "return", 7: "return"}
    reasons = get_quarantine_reasons(validate_rows(rows, duplicates="drop", returns="cancel"))
    assert reasons == {3: "duplicate", 4: "return", 5: "returned purchase", 6: "returned purchase", 7: "return"}


@pytest.mark.parametrize("seed", range(3))
def test_minimum_interactions_give_the_k_core(validate_rows, seed):
    rng = random.Random(seed)
    events = [(f"u{rng.randrange(30)}", f"i{rng.randrange(40)}") for _ in range(150)]
    core = set(events)
    for _ in events:
        core = {(u, i) for u, i in core if sum(u == v for v, _ in core) >= 4 and sum(i == j for _, j in core) >= 2}
    result = validate_rows([f"{u},{i},,," for u, i in events], min_user_interactions=4, min_item_interactions=2)
    assert result.clean.select("user", "item").rows() == sorted(event for event in events if event in core)
    assert 0 < result.quarantine.height == len(events) - result.clean.height < len(events)


def test_users_expectations_stop_the_run_or_warn(validate_rows, write_file):
    suite = """{"expectations": [
        {"type": "expect_column_values_to_be_in_set", "kwargs": {"column": "item", "value_set": ["i0", "i1"]}},
        {"type": "expect_table_row_count_to_be_between", "min_value": 500, "severity": "warning"},
        {"type": "expect_column_mean_to_be_between", "column": "rating", "min_value": 3, "name": "stars"}]}"""
    checks = validate_rows(VALID_ROWS, expectations=str(write_file(suite, "suite.json"))).checks
    assert checks.select("check", "passed", "blocking", "observed")[-3:].rows() == [
        ("expect_column_values_to_be_in_set:item", False, True, "120 rows (60.00%)"),
        ("expect_table_row_count_to_be_between", False, False, "200"),
        ("stars", True, True, "3.0"),
    ]


@pytest.mark.parametrize(
    "expectation",
    [{"type": "expect_miracles"}, {"type": "expect_column_values_to_not_be_null", "column": "margin"}],
)
def test_invalid_expectation_raises_usage_error(validate_rows, expectation):
    with pytest.raises(UsageError, match=f"Cannot check {expectation['type']}"):
        validate_rows(VALID_ROWS, expectations=[expectation])


def test_validation_prints_nothing_and_writes_no_files(read_log, capfd, recwarn, tmp_path, monkeypatch):
    events = read_log("user,item\n1,2\n", with_positions=True)
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setenv("HOME", str(empty))
    validate_events(events, ValidateSettings(), ValidationContext(["log.csv"]))
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list
    assert not list(empty.iterdir())


def test_preflight_imports_no_heavy_modules(write_file):
    script = f"""
import sys
from recpipe.sources.protocol import list_fingerprints
from recpipe.sources.registry import open_inputs
from recpipe.sources.settings import InputSettings
settings = InputSettings(interactions={str(write_file(HEADER + VALID_ROWS[0]))!r})
assert list_fingerprints(open_inputs(settings).log) and "polars" not in sys.modules
import recpipe.data.validation.rows
from recpipe.sources.events import check_readable
check_readable(open_inputs(settings), settings)
assert not {{"great_expectations", "pandas", "prefect", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_positions_follow_time_and_then_input_order(validate_rows):
    rows = ["u,z,1700000060,7,1.5", "v,a,1700000000,8,2", "u,a,1700000060,7,3", "u,m,1700000000,6,4", "u,b,,,"]
    clean = validate_rows(rows, "user,item,timestamp,order,price\n").clean.sort("user", "position")
    assert clean.select("item", "position", "order_id", "price").rows() == [
        ("b", 0, None, None),
        ("m", 1, "6", 4),
        ("z", 2, "7", 1.5),
        ("a", 3, "7", 3),
        ("a", 0, "8", 2),
    ]


@pytest.mark.parametrize(("uses_input_order", "expected"), [(False, [None, None]), (True, [1, 0])])
def test_a_log_without_timestamps_is_a_sequence_only_on_request(validate_rows, uses_input_order, expected):
    result = validate_rows(["u,b", "u,a"], "user,item\n", context={"uses_input_order": uses_input_order})
    assert result.clean["position"].to_list() == expected


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (["view", "addtocart", "transaction"], ["transaction"]),
        (["pv", "buy", "cart", "fav"], ["buy"]),
        (["begin_checkout", "OrderCompleted", "order_viewed", "buy_button_click", "checkout"], ["ordercompleted"]),
        (["view", "checkout"], ["checkout"]),
        (["view", "like", "bookmark"], None),
        (["purchase", "dislike", "refund"], None),
    ],
)
def test_target_types_are_purchases_or_else_every_type(validate_rows, types, expected):
    result = validate_rows([f"u,i{index},{name}" for index, name in enumerate(types)], "user,item,event\n")
    assert result.target_event_types == expected
    assert result.clean.filter("is_target")["event"].to_list() == (expected or [])


def test_target_types_that_the_log_lacks_raise_usage_error(validate_rows):
    with pytest.raises(UsageError, match=r"input\.target_event_types is \['sale'\].* It has buy, view"):
        validate_rows(["u,a,view", "u,b,buy"], "user,item,event\n", context={"target_event_types": ["sale"]})
