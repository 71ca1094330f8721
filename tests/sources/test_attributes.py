"""A catalogue's attributes, and the log's optional `order_id` and `price` columns."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recpipe.base.errors import UsageError
from recpipe.sources.attributes import pivot_attributes
from recpipe.sources.catalogue import read_catalogue
from recpipe.sources.settings import InputSettings
from tests.input_fixtures import open_files

CATALOGUE = {
    "sku": ["a", "b", "c"],
    "name": ["Red mug", "Blue mug", "Lamp"],
    "genres": ["10|11", "10", None],
    "Brand": ["Acme", "Acme", "Lumen Works"],
    "brand_id": [1, 1, 2],
    "description": ["A mug that holds a pint of tea", "A mug that holds a pint of coffee", "A lamp for a small desk"],
    "UnitPrice": ["$2.50", "$1,200.00", None],
    "release_date": ["1970-01-11", "1970-01-21", "1970-01-31"],
    "in_stock": [True, False, True],
    "QuantityOnHand": [3, 0, 9],
    "feed_date": ["2024-01-01", "2024-01-02", "2024-01-02"],
    "review_count": [5, 6, 7],
    "ean": [401, 402, 403],
    "image": ["a.jpg", "b.jpg", "c.jpg"],
    "currency": ["USD"] * 3,
}


@pytest.fixture
def read_attributes(write_file):
    def read_attributes(columns, **item_columns):
        source = open_files(write_file(pl.DataFrame(columns).write_csv()))
        return read_catalogue(source, InputSettings(item_columns=item_columns)).attributes

    return read_attributes


def test_descriptive_columns_are_detected_with_their_kinds(read_attributes):
    attributes = read_attributes(CATALOGUE)
    assert dict(attributes.select("attribute", "kind").rows()) == {
        **dict.fromkeys(["title", "description"], "text"),
        **dict.fromkeys(["category", "Brand", "brand_id"], "category"),
        **dict.fromkeys(["price", "release_date"], "number"),
    }
    features = pivot_attributes(attributes)
    assert features.select("item", "category", "price", "release_date").rows() == [
        ("a", "10|11", 2.5, 10),
        ("b", "10", 1200, 20),
        ("c", None, None, 30),
    ]


def test_a_stock_change_leaves_the_attributes_unchanged(read_attributes):
    restocked = CATALOGUE | {"in_stock": [False, True, True], "QuantityOnHand": [0, 4, 1]}
    assert_frame_equal(read_attributes(restocked), read_attributes(CATALOGUE))


def test_listed_attributes_replace_detection(read_attributes):
    assert set(read_attributes(CATALOGUE, attributes=["review_count", 2])["attribute"]) == {"review_count", "title"}
    assert read_attributes(CATALOGUE, attributes=[]).is_empty()
    with pytest.raises(UsageError, match=r"input\.item_columns\.attributes is 'colour'"):
        read_attributes(CATALOGUE, attributes=["colour"])


def test_duplicate_rows_keep_the_last_value_of_each_attribute(read_attributes):
    attributes = read_attributes({"item": ["a", "a", "b"], "colour": ["red", "blue", "red"], "size": ["S", None, "M"]})
    assert pivot_attributes(attributes).rows() == [("a", "blue", "S"), ("b", "red", "M")]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_long_or_nested_attribute_does_not_stop_the_read(tmp_path, suffix):
    items = pl.DataFrame({"item": ["a", "b"], "body": ["word " * 30_000, "other"], "offers": [[{"x": 1}], [{"x": 2}]]})
    path = tmp_path / f"items.{suffix}"
    {"csv": items.drop("offers").write_csv, "jsonl": items.write_ndjson, "parquet": items.write_parquet}[suffix](path)
    assert set(read_catalogue(open_files(path), InputSettings()).attributes["attribute"]) == {"body"}


def test_order_and_price_are_detected_and_never_reject_a_row(read_log):
    events = read_log("user;item;InvoiceNo;Unit Price\nu;a;536365;2,55 €\nu;b;;on request\n")
    assert events.select("order_id", "price", "problem").rows() == [
        ("536365", pytest.approx(2.55), None),
        (None, None, None),
    ]


@pytest.mark.parametrize(
    "contents",
    [
        ['user,item,price\nu,a,"1,234"\n'],
        ["user,item,order_id\nu,a,9.78014E+12\n"],
        ["user,item,price\nu,a,1\n", "user,item\nu,b\n"],
        [json.dumps({"user": "u", "item": "a", "order": [{"line": 1}]}) + "\n"],
    ],
)
def test_a_detected_order_or_price_that_cannot_be_read_is_ignored(read_log, contents):
    events = read_log(*contents)
    assert events.select("order_id", "price", "problem").count().row(0) == (0, 0, 0)


def test_a_filter_reads_a_detected_order_column_as_written(read_log):
    events = read_log("user,item,order_id\nu,a,9\nu,b,10\n", filter="order_id > 9")
    assert events["problem"].to_list() == ["filtered out", None]
