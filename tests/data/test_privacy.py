"""Messages, findings and release manifests hold no user id."""

import json
from dataclasses import asdict, replace

import polars as pl
import pytest

from recpipe.base.errors import UsageError
from recpipe.data import profile as profiles
from recpipe.data.drift.runner import run_drift_checks
from recpipe.data.edges import IdMaps, merge_edges
from recpipe.data.validation.rows import ValidationContext, validate_events
from recpipe.data.validation.settings import ValidateSettings
from tests.data.test_drift import (
    MONDAY,
    TUESDAY,
    build_profile,
    get_day_end,
    list_failed_checks,
    replace_every_third,
    select_until,
)

USER_ID = "alice77"


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (f"user,item,rating\nu,a,1\n{USER_ID},b", {}),
        (f'{{"user": "u", "item": "a"}}\n{{"user": "{USER_ID}", "it', {}),
        (f"{USER_ID},2,0.37\n", {}),
        (f'{{"{USER_ID}": ["a"], "bob": ["b"]}}\n', {}),
        (f"user,item,timestamp\n1,a,{USER_ID}\n", {}),
        (f"user,item\n{USER_ID},a\n", {"filter": "CAST(user AS INT) > 3"}),
    ],
)
def test_reader_error_quotes_no_user_id(read_log, text, settings):
    with pytest.raises(UsageError) as error:
        read_log(text, **settings)
    assert USER_ID not in str(error.value)


def test_failed_checks_quote_no_user_id(read_log):
    events = read_log(f"user,item\n{USER_ID},a\n{USER_ID},b,c\nbob,b\n", with_positions=True)
    expectations = [
        {"type": "expect_column_distinct_values_to_be_in_set", "column": "user", "value_set": ["bob"]},
        {"type": "expect_column_values_to_not_be_in_set", "column": "user", "value_set": [USER_ID]},
    ]
    result = validate_events(events, ValidateSettings(expectations=expectations), ValidationContext(["log.csv"]))
    assert result.checks.filter(pl.col("blocking") & ~pl.col("passed")).height == 3
    assert USER_ID not in result.checks.write_csv() + json.dumps(asdict(result.profile))


def test_user_flood_does_not_name_the_user():
    new = build_profile(replace_every_third("user", pl.lit(USER_ID))(select_until(TUESDAY)))
    outcomes = list(run_drift_checks(new, [build_profile(select_until(MONDAY))], {}, get_day_end(TUESDAY)))
    assert [outcome.check for outcome in outcomes if not outcome.measurement.passed] == ["user_flood"]
    assert USER_ID not in str(outcomes)


def test_manifest_does_not_depend_on_user_ids():
    log = select_until(MONDAY)
    assert build_profile(log).to_manifest() == build_profile(log.with_columns(user="x" + pl.col("user"))).to_manifest()


def test_graph_gives_the_sketches_that_the_manifest_omits():
    log = select_until(MONDAY)
    ids, expected = IdMaps.from_events(log), build_profile(log)
    sketches = profiles.compute_user_sketches(ids.users, ids.items, merge_edges(log, ids, None))
    assert expected.to_manifest()["sketches"] | sketches == expected.sketches


def test_check_without_user_sketches_is_reported_as_not_measured():
    old = profiles.Profile.load(build_profile(select_until(MONDAY)).to_manifest())
    assert list_failed_checks(build_profile(select_until(TUESDAY)), old) == {"swapped_ids": "warn"}


def test_format_1_profile_is_still_compared():
    expected = replace(build_profile(select_until(MONDAY)), max_shares={"user": 0.3, "item": 0.03})
    stored = asdict(expected) | {"busiest": {"user": [USER_ID, 0.3], "item": ["0", 0.03]}}
    del stored["max_shares"]
    assert profiles.Profile.load(stored) == expected
