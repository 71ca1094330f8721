from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest

from recpipe.base.errors import UsageError

TIMESTAMPS = [datetime(2024, 1, 31, 15, 4, tzinfo=UTC), datetime(2024, 2, 1, 9, 30, tzinfo=UTC)]


def make_log(role, values):
    return f"user\titem\t{role}\n" + "".join(f"u\ti\t{value}\n" for value in values)


@pytest.fixture
def read_user_ids(read_table):
    return lambda table: read_table(table)["user"].to_list()


def test_ids_are_text_exactly_as_written(read_log):
    ids = ["007", "7", "7.0", "0", "1e3", "9000000000", "NA", "Ann", "ann"]
    assert read_log("user,item\n" + "".join(f"{user_id},x\n" for user_id in ids))["user"].to_list() == ids


def test_a_large_id_survives_a_null_in_its_column(read_user_ids, read_log):
    big, expected = 2**53 + 1, [str(2**53 + 1), None]
    assert read_log(f"user,item\n{big},a\n,b\n")["user"].to_list() == expected
    assert read_user_ids(pl.DataFrame({"user": [big, None], "item": [1, 2]})) == expected
    assert read_user_ids(pd.DataFrame({"user": pd.array([big, None], dtype="Int64"), "item": [1, 2]})) == expected


def test_whole_float_ids_become_integers(read_user_ids):
    assert read_user_ids(pd.DataFrame({"user": [17850, None, 1.5], "item": [1, 2, 3]})) == ["17850", None, "1.5"]
    assert read_user_ids(pl.DataFrame({"user": [Decimal("17850.00")], "item": [1]})) == ["17850"]


def test_float_ids_that_have_lost_digits_are_refused(read_user_ids):
    with pytest.raises(UsageError, match="may have merged"):
        read_user_ids(pd.DataFrame({"user": [2**53 + 1, None], "item": [1, 2]}))


def test_null_among_numeric_ids_is_not_a_customer(read_log):
    assert read_log("user,item\n1,a\nNULL,a\n\\N,a\n")["user"].to_list() == ["1", None, None]


def test_integer_and_whole_float_are_the_same_id(read_log):
    assert read_log("user,item\n17850,a\n", "user,item\n17850.0,b\n100.00,b\n")["user"].to_list() == [
        "17850",
        "17850",
        "100",
    ]


def test_na_is_an_id_unless_it_far_outnumbers_the_real_ones(read_log):
    ids = ["007", "NA", "1234567890123456789", "1234567890123456788"]
    text = "user,item\n" + "".join(f"{user_id},x\n" for user_id in ids)
    assert read_log(text)["user"].to_list() == ids
    assert read_log(text + "NA,y\n" * 5)["user"].null_count() == 6


def test_ids_that_a_spreadsheet_has_rounded_are_refused(read_log):
    with pytest.raises(UsageError, match=r"1 item id\(s\) have been rounded"):
        read_log("user,item\n1,9.78014E+12\n2,140449132\n")


def test_event_types_ignore_letter_case(read_log):
    assert read_log(make_log("event", ["View", " view ", "BUY", ""]))["event"].to_list() == [
        "view",
        "view",
        "buy",
        None,
    ]


@pytest.mark.parametrize(
    "written",
    [("1200", "0.5"), ("1,200", "0.5"), ("1.200", "0,5"), ("1\xa0200", "0,5"), ("1.2e3", ".5"), ("１２００", "+0.50")],
)
def test_number_formats_are_parsed(read_log, written):
    assert read_log(make_log("weight", written))["weight"].to_list() == [1200, 0.5]


@pytest.mark.parametrize(("written", "thousands"), [("1,250", "."), ("1.250", ",")])
def test_ambiguous_decimal_mark_requires_setting(read_log, written, thousands):
    text = make_log("weight", [written, 3])
    with pytest.raises(UsageError, match=r"input\.decimal"):
        read_log(text)
    assert read_log(text, decimal=thousands)["weight"][0] == 1250
    assert read_log(text, decimal=written[1])["weight"][0] == 1.25


def test_blank_zero_and_unparsable_values_are_distinguished(read_log):
    assert read_log(make_log("rating", [0, "", "n/a", "NaN", "five", "inf"])).select(
        "rating", "problem", "raw"
    ).rows() == [
        (0, None, None),
        *[(None, None, None)] * 3,
        (None, "unparsable value", "rating: five"),
        (None, "unparsable value", "rating: inf"),
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+00", "%Y/%m/%d %H:%M"),
        *("%Y-%m-%d %H:%M:%S UTC", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M"),
        *("%B %d, %Y %H:%M", "%Y%m%d%H%M%S", "%m/%d/%y %H:%M", "%d-%b-%y %H:%M", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_date_formats_are_parsed(read_log, pattern):
    assert (
        read_log(make_log("time", [timestamp.strftime(pattern) for timestamp in TIMESTAMPS]))["timestamp"].to_list()
        == TIMESTAMPS
    )


@pytest.mark.parametrize("per_second", [1, 1.0, 10**3, 10**6, 10**9])
def test_epoch_times_are_read_in_any_unit(read_log, per_second):
    written = [int(timestamp.timestamp()) * per_second for timestamp in TIMESTAMPS]
    assert read_log(make_log("time", written))["timestamp"].to_list() == TIMESTAMPS


@pytest.mark.parametrize("written", ["2024-01-31", "20240131", "45322", "31-Jan-2024"])
def test_a_day_starts_at_local_midnight(read_log, written):
    assert read_log(make_log("date", [written]), timezone="Europe/Paris")["timestamp"][0] == datetime(
        2024, 1, 30, 23, tzinfo=UTC
    )


def test_column_may_mix_timestamp_formats(read_log):
    written = ["2024-01-31 15:04:00"] * 500 + ["2024-02-01T10:30+01:00", "1706779800", "soon"]
    events = read_log(make_log("time", written))
    assert events["timestamp"][-4:].to_list() == [TIMESTAMPS[0], TIMESTAMPS[1], TIMESTAMPS[1], None]
    assert events["raw"][-1] == "timestamp: soon"


def test_times_a_second_apart_keep_their_order(read_log):
    assert read_log(make_log("time", [1700000000, 1700000001]))["timestamp"].dt.epoch("s").to_list() == [
        1700000000,
        1700000001,
    ]


def test_offsets_are_honoured_whatever_the_zone(read_log):
    early, late = read_log(make_log("time", ["2024-06-01T01:00+02:00", "2024-06-01T00:00Z"]), timezone="Asia/Tokyo")[
        "timestamp"
    ]
    assert (early, late) == (datetime(2024, 5, 31, 23, tzinfo=UTC), datetime(2024, 6, 1, tzinfo=UTC))


def test_dst_transitions_drop_no_rows(read_log):
    times = read_log(make_log("time", ["2024-03-31 02:30", "2024-10-27 02:30"]), timezone="Europe/Paris")["timestamp"]
    assert times.to_list() == [datetime(2024, 3, 31, 1, 30, tzinfo=UTC), datetime(2024, 10, 27, 0, 30, tzinfo=UTC)]


@pytest.mark.parametrize("written", [["01/02/2024"], ["01/02/2024", "13/01/2024", "01/13/2024"]])
def test_ambiguous_date_order_requires_setting(read_log, written):
    with pytest.raises(UsageError, match=r"input\.time_format=%d/%m/%Y' or .*=%m/%d/%Y'"):
        read_log(make_log("date", written))
    assert read_log(make_log("date", written), time_format="%d/%m/%Y")["timestamp"][0].month == 2


def test_date_order_is_inferred_across_files(read_log):
    assert read_log(make_log("date", ["01/02/2024"]), make_log("date", ["13/02/2024"]))[
        "timestamp"
    ].dt.month().to_list() == [2, 2]


def test_a_two_digit_year_that_could_be_the_day_needs_a_setting(read_log):
    with pytest.raises(UsageError, match=r"'24/03/15'.*input\.time_format"):
        read_log(make_log("date", ["24/03/15"]))
    assert read_log(make_log("date", ["24/03/15"]), time_format="%y/%m/%d")["timestamp"][0].year == 2024


@pytest.mark.parametrize("pattern", ["%Q", "%H", "dd/mm/yyyy"])
def test_invalid_time_format_error_names_the_setting(read_log, pattern):
    with pytest.raises(UsageError, match=r"input\.time_format"):
        read_log(make_log("date", ["01/02/2024"]), time_format=pattern)
