"""Duplicate catalogue rows, items that the catalogue lacks, and its coverage of the log."""

import polars as pl
import pytest

from recpipe.base.errors import UsageError
from recpipe.data.drift import runner
from recpipe.data.drift.settings import Check
from recpipe.ranking.settings import ListRules
from recpipe.release.item_rules import evaluate_item_rules
from recpipe.sources import catalogue
from recpipe.sources.settings import InputSettings
from tests.input_fixtures import open_files


def read_availability(files, **settings):
    return dict(
        catalogue.read_catalogue(open_files(*files), InputSettings(**settings)).items.select("item", "available").rows()
    )


@pytest.mark.parametrize("name", ["2024-03-{}.csv", "items_202403{}.csv", "date=2024-03-{}/part-0.csv"])
def test_newest_snapshot_replaces_older_ones(write_file, name):
    files = [
        write_file("item,stock\na,5\nb,0\nc,1\n", name.format(29)),
        write_file("item,stock\na,0\nb,2\n", name.format(30)),
    ]
    assert read_availability(files) == read_availability(files[::-1]) == {"a": False, "b": True}


def test_dated_partial_update_keeps_other_items(write_file):
    files = [
        write_file("item,stock\na,5\nb,1\nc,1\n", "2024-03-29.csv"),
        write_file("item,stock\na,0\n", "2024-03-30.csv"),
    ]
    assert read_availability(files) == {"a": False, "b": True, "c": True}


def test_updated_column_orders_rows(write_file):
    text = "item,stock,updated_at\na,5,2024-03-01\na,0,2024-03-02\nb,0,2024-03-02\nb,5,2024-03-01\n"
    assert read_availability([write_file(text)]) == {"a": False, "b": False}


def test_undated_conflict_needs_a_setting(write_file):
    files = [write_file("item,stock\na,5\nb,1\nb,2\na,0\n")]
    with pytest.raises(UsageError, match=r"row 2 of .* row 5 of .*input\.item_conflicts"):
        read_availability(files)
    assert read_availability(files, item_conflicts="last") == {"a": False, "b": True}
    assert read_availability(files, item_conflicts="any") == {"a": True, "b": True}


def test_item_that_the_catalogue_lacks_is_excluded(read_log, write_file):
    events = read_log("user,item\nu,a\nu,b\n")
    items = catalogue.add_unlisted_items(
        catalogue.read_catalogue(open_files(write_file("sku,title\na,Mug\n")), InputSettings()).items, events
    )
    assert evaluate_item_rules(events["item"], items, ListRules())["barred"].to_list() == [None, "unavailable"]


def test_coverage_ignores_items_that_sold_only_long_ago(read_log):
    events = read_log("user,item,date\n" + "u,old,2023-01-01\n" * 5000 + "u,new,2024-01-01\n" * 600)
    assert catalogue.compute_coverage(pl.DataFrame({"item": ["new"]}), events) == 1
    assert catalogue.compute_coverage(pl.DataFrame({"item": ["old"]}), events) == 0


@pytest.mark.parametrize(
    ("is_dated", "threshold", "expected"), [(True, None, False), (False, None, True), (True, 0.3, True)]
)
def test_low_coverage_fails_its_check(is_dated, threshold, expected):
    (outcome,) = runner.check_catalogue_coverage(0.4, is_dated, {"catalogue_coverage": Check(threshold=threshold)})
    assert (outcome.severity, outcome.measurement.passed) == ("fail", expected)
