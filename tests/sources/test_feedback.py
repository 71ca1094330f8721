"""Which rows are positives, and which cells are ids."""

import polars as pl
import pytest

from recpipe.base.errors import UsageError
from recpipe.data.edges import IdMaps, merge_edges, resolve_like_threshold
from recpipe.data.settings import GraphSettings
from recpipe.data.validation.rows import ValidationContext, validate_events
from recpipe.data.validation.settings import ValidateSettings
from recpipe.sources.events import read_events
from recpipe.sources.settings import InputSettings
from tests.input_fixtures import open_files


def make_log(column, values):
    return f"user,item,{column}\n" + "".join(f"u,{index:03},{value}\n" for index, value in enumerate(values))


@pytest.fixture
def build_edges(write_file):
    def build_edges(text, validation=None, **settings):
        """Return whether each item's edge is positive, and the warnings."""
        source = InputSettings(**settings)
        events, ingest_result = read_events(open_files(write_file(text)), source)
        result = validate_events(
            events, ValidateSettings(**validation or {}), ValidationContext(["log.csv"], source.event_weights)
        )
        ids = IdMaps.from_events(result.clean)
        edges = merge_edges(result.clean, ids, resolve_like_threshold(result.clean, GraphSettings()))
        warnings = " ".join(ingest_result.warnings + result.warnings)
        return dict(zip(ids.items[edges["item_index"]], edges["liked"], strict=True)), warnings

    return build_edges


@pytest.mark.parametrize("scores", [[12.5, 30, 88, 7], [0.1, 0.35, 0.9], [1, 1, 2, 3, 5], [2, 3, 4, 2, 9]])
def test_score_that_is_not_distributed_like_ratings_needs_a_setting(build_edges, scores):
    with pytest.raises(UsageError, match=r"input\.columns\.weight=Score"):
        build_edges(make_log("Score", scores))
    assert sum(build_edges(make_log("Score", scores), columns={"weight": "Score"})[0].values()) == len(scores)


def test_score_of_stars_is_a_rating_with_a_warning(build_edges):
    positive_by_item, warnings = build_edges(make_log("score", [5, 4, 1, 5]))
    assert list(positive_by_item.values()) == [True, True, False, True]
    assert "score is read as ratings" in warnings


@pytest.mark.parametrize("column", ["event_type", "feedback"])
def test_negative_event_types_are_not_positives(build_edges, column):
    positives = ["like", "add_to_cart", "Report viewed", "skip_intro", "return_visit", "unlock", "download"]
    dislikes = ["dislike", "Unlike", "THUMBS-DOWN", "thumbsDown", "hide", "Not Interested", "ProductDisliked"]
    reversals = ["remove_from_cart", "RemoveFromCart", "Order Refunded", "returned", "cancelled", "skip", "unfollow"]
    types = positives + dislikes + reversals
    positive_by_item, warnings = build_edges(make_log(column, types))
    actual = {types[int(item)]: is_positive for item, is_positive in positive_by_item.items()}
    assert actual == dict.fromkeys(positives, True) | dict.fromkeys(dislikes, False)
    assert "remove_from_cart" in warnings


def test_dislike_overrides_earlier_events_unless_its_weight_is_positive(build_edges):
    rows = ["a,view,1", "a,dislike,2", "b,dislike,1", "b,buy,2", "c,buy,1", "c,remove_from_cart,2"]
    text = "user,item,event,timestamp\n" + "".join(f"u,{row}\n" for row in rows)
    assert build_edges(text)[0] == {"a": False, "b": True, "c": True}
    assert all(build_edges(text, event_weights={"dislike": 1})[0].values())


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("label", [1, 0]),
        ("Clicked", ["TRUE", "false"]),
        ("is_liked", ["yes", "no"]),
        ("target", [1.0, -1.0]),
        ("feedback", ["up", "down"]),
        ("is_returned", [0, 1]),
    ],
)
def test_negative_label_is_not_a_positive(build_edges, column, values):
    positive_by_item, warnings = build_edges(make_log(column, values))
    assert positive_by_item == {"000": True}
    assert column in warnings
    assert len(build_edges(make_log(column, values), columns={"label": False})[0]) == 2


def test_boolean_label_in_a_table_is_read(read_table):
    events = read_table(pl.DataFrame({"user": "u", "item": ["a", "b"], "clicked": [True, False]}))
    assert events["problem"].to_list() == [None, "negative label"]


@pytest.mark.parametrize("values", [[3, 0], [1, ""]])
def test_ambiguous_label_needs_a_setting(build_edges, values):
    with pytest.raises(UsageError, match=r"input\.columns\.label=label"):
        build_edges(make_log("label", values))
    assert build_edges(make_log("label", values), columns={"label": "label"})[0] == {"000": True}


def test_total_of_labels_is_not_a_label(build_edges):
    assert build_edges(make_log("clicked", [1, 0, 1]) + "Total,,2\n")[0] == {"000": True, "002": True}


def test_label_column_of_other_text_is_ignored(build_edges):
    assert build_edges(make_log("label", ["Motown", "Stax"])) == ({"000": True, "001": True}, "")


@pytest.mark.parametrize(
    ("ratings", "is_zero_positive"),
    [
        ([0, 0, 0, 8, 10, 3] * 10, True),
        ([0, 5, 4, 4, 3, 5, 2] * 10, True),
        ([0] * 12 + [1, 7, 8, 9, 10] * 80, False),
        ([0, 0, 1] * 10, False),
        ([0, -1, 1] * 10, False),
    ],
)
def test_meaning_of_zero_rating_follows_the_distribution(build_edges, ratings, is_zero_positive):
    positive_by_item, warnings = build_edges(make_log("rating", ratings))
    assert positive_by_item["000"] == is_zero_positive
    assert ("unrated positives" in warnings) == is_zero_positive


def test_ambiguous_zero_rating_needs_a_setting(build_edges):
    text = make_log("rating", list(range(6)) * 10)
    with pytest.raises(UsageError, match=r"validate\.zero_rating"):
        build_edges(text)
    assert build_edges(text, {"zero_rating": "unrated"})[0]["000"]
    assert not build_edges(text, {"zero_rating": "lowest"})[0]["000"]


@pytest.mark.parametrize("marker", ["NULL", "null", r"\N", "None", "NaN", "<NA>", "#N/A", "undefined", "NA", "guest"])
def test_null_marker_among_text_ids_is_missing(read_log, marker):
    events = read_log("user,item\nann,mug\nNan,pot\n" + f"{marker},{marker}\n" * 3)
    assert events["user"].drop_nulls().unique().sort().to_list() == ["Nan", "ann"]
    assert events["item"].null_count() == 3


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf"])
def test_invalid_byte_in_utf8_is_rejected_with_its_line(read_log, prefix):
    with pytest.raises(UsageError, match=r"1 invalid byte.*line 3.*input\.encoding"):
        read_log(prefix + "user,item\n1,crème\n".encode() + b"2,caf\xe9\n")
