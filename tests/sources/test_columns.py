import polars as pl
import pytest

from recpipe.base.errors import UsageError
from recpipe.sources.catalogue import read_catalogue
from recpipe.sources.events import check_readable, read_events, read_pairs
from recpipe.sources.registry import open_inputs, open_source
from recpipe.sources.settings import InputSettings


def list_filled_roles(events):
    return [role for role in ("rating", "weight", "timestamp", "event") if events[role].count()]


def make_headerless_log(values):
    return "".join(f"{row},{row + 100},{value}\n" for row, value in enumerate(values))


def test_roles_are_found_among_other_columns(read_log):
    events = read_log(
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n"
        "1,85A,A LAMP,6,2010-12-01 08:26:00,2.55,17.0,France\n"
    )
    assert events.select("user", "item", "weight").row(0) == ("17", "85A", 6)
    assert list_filled_roles(events) == ["weight", "timestamp"]
    assert events.select("order_id", "price").row(0) == ("1", pytest.approx(2.55))


@pytest.mark.parametrize(
    ("values", "role"),
    [
        ([5, 3, 4, 1, 4, 2], "rating"),
        ([0, 10, 7, 8], "rating"),
        ([0.5, 4.5, 3], "rating"),
        ([5, 3, 4, 4, 2, 5, 55], "rating"),
        ([1, 0, 1, 1], "rating"),
        ([13883, 4, 2, 90], "weight"),
        ([1] * 8 + [2] * 5 + [3] * 3 + [4, 5, 8], "weight"),
        ([1700000000, 1700000009], "timestamp"),
        (["2024-01-31", "2024-02-01"], "timestamp"),
        (["view", "buy", "view", "view"], "event"),
    ],
)
def test_role_of_unnamed_column_is_inferred_from_values(read_log, values, role):
    assert list_filled_roles(read_log(make_headerless_log(values))) == [role]


def test_event_weight_and_constant_columns_are_distinguished(read_log):
    hours = enumerate([273, 0.5, 14.9, 87])
    events = read_log("".join(f'{u},"A, B",purchase,1.0,0\n{u},"A, B",play,{h},0\n' for u, h in hours))
    assert list_filled_roles(events) == ["weight", "event"]
    assert events.select("item", "weight", "event").row(1) == ("A, B", 273, "play")


@pytest.mark.parametrize(
    ("text", "remedy", "columns"),
    [
        ("user,thing\nann,mug\n", "--set input.columns.item=NAME", {"item": "thing"}),
        ("who,what\nc1,p1\n", "--set input.columns.user=NAME", {"user": 1, "item": "What"}),
        ("user_id,Customer ID,item\n1,2,3\n", "--set 'input.columns.user=Customer ID'", {"user": "Customer ID"}),
        ("user,item,item\n1,2,3\n", "--set input.columns.item=3", {"item": 3}),
        ("1,2,0.37\n", "--set input.columns.weight=3", {"weight": 3}),
        ("1,2,3,4\n", "--set input.columns.rating=4", {"rating": 4}),
        ("2024-01-31,ann,mug\n", "--set input.columns.user=POSITION", {"user": 2, "item": 3}),
    ],
)
def test_ambiguous_role_error_names_a_working_setting(read_log, text, remedy, columns):
    with pytest.raises(UsageError) as error:
        read_log(text)
    assert remedy in str(error.value)
    assert read_log(text, columns=columns).height == 1


def test_a_detected_column_can_be_ignored_or_given_another_role(read_log):
    text = "user,item,rating\n1,2,3\n"
    assert list_filled_roles(read_log(text, columns={"rating": False})) == []
    assert list_filled_roles(read_log(text, columns={"weight": "rating"})) == ["weight"]


def test_header_setting_declares_unrecognised_header(read_log):
    text = "who,what\nann,mug\n"
    assert read_log(text).height == 2
    assert read_log(text, header=True, columns={"user": 1, "item": 2}).height == 1


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("user,item,grade\n1,2,3\n", "log2.csv has no rating column.*grade"),
        ("usr,item,rating\n1,2,3\n", "user column in .*log2.csv.*usr"),
        ("1,2\n", "log2.csv has no header"),
    ],
)
def test_a_column_renamed_in_one_file_fails_naming_both(read_log, second, message):
    with pytest.raises(UsageError, match=message):
        read_log("user,item,rating\n1,2,3\n", second)


def test_a_named_column_that_is_absent_fails(read_log):
    with pytest.raises(UsageError, match=r"input.columns.weight is 'Quantity', but .*log1.csv has no such column"):
        read_log("user,item\n1,2\n", columns={"weight": "Quantity"})


def test_unsupported_table_type_is_rejected(read_table):
    with pytest.raises(UsageError, match="got a dict"):
        read_table({"user": [1]})


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ('movieId,title,genres\n007,Old,C\n8,Down,C\n007,"Up, Up",A|B\n', "A|B"),
        ("007::Up, Up::A|B\n8::Down::C\n", "A|B"),
        ("007|Up, Up|01-Jan-1995|0\n8|Down|02-Jan-1995|1\n", None),
        ("Name;Price;ID\nUp, Up;3;007\nDown;4;8\n", None),
    ],
)
def test_a_catalogue_has_one_row_per_item(write_file, text, category):
    catalogue = read_catalogue(open_source(write_file(text)), InputSettings()).items
    assert catalogue.height == 2
    assert catalogue.row(0) == ("007", "Up, Up", category, None)


def test_availability_is_a_word_or_a_number_in_stock(write_file):
    expected = {"TRUE": True, "no": False, "Out of stock": False, "12": True, "0": False, "": None, "n/a": None}
    text = "sku,In Stock\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(expected))
    assert read_catalogue(open_source(write_file(text)), InputSettings()).items["available"].to_list() == list(
        expected.values()
    )


def test_unknown_availability_error_names_the_setting(write_file):
    source = open_source(write_file("code,available,state\n1,soon,yes\n"))
    with pytest.raises(UsageError, match=r"'soon'.*input\.item_columns\.available"):
        read_catalogue(source, InputSettings(item_columns={"item": "code"}))
    settings = InputSettings(item_columns={"item": "code", "available": "state"})
    assert read_catalogue(source, settings).items.rows() == [("1", None, None, True)]


def test_catalogue_in_log_directory_is_not_read_as_events(write_file):
    files = [write_file("user,item\n1,2\n"), write_file("item,title\n2,Mug\n", "items.csv")]
    settings = InputSettings(interactions=files, items=str(files[1]))
    assert check_readable(open_inputs(settings), settings) == {"user": 0, "item": 1}


def test_unmatched_event_weight_gives_warning(write_file):
    source = open_source(write_file("user,item,event\n1,007,view\n"))
    assert not read_events(source, InputSettings(event_weights={"View": 2})).result.warnings
    assert "names veiw" in read_events(source, InputSettings(event_weights={"veiw": 2})).result.warnings[0]


def test_catalogue_without_ids_fails_preflight(write_file):
    settings = InputSettings(
        interactions=write_file("user,item\n1,2\n"), items=str(write_file("title,category\nMug,Kitchen\n", "items.csv"))
    )
    with pytest.raises(UsageError, match=r"items\.csv holds the item ids"):
        check_readable(open_inputs(settings), settings)


def test_pairs_keep_their_order_repeats_and_nulls(write_file):
    expected = [("9", "b"), (None, "a"), ("9", "b")]
    assert (
        read_pairs(
            open_source(write_file("item,rating,score,user\nb,x,1,9\na,x,1,\nb,x,1,9\n")), InputSettings()
        ).rows()
        == expected
    )
    assert (
        read_pairs(
            open_source(pl.DataFrame({"user": [9, None, 9.0], "item": list("bab")}, strict=False)), InputSettings()
        ).rows()
        == expected
    )


@pytest.mark.parametrize("text", ["who,what\n1,2\n", "user,item\n1,2\n", "1,2\n"])
def test_pairs_accept_configured_default_or_no_header(write_file, text):
    settings = InputSettings(columns={"user": "who", "item": "what", "weight": "qty"})
    assert read_pairs(open_source(write_file(text)), settings).rows() == [("1", "2")]


def test_a_ragged_pair_fails_rather_than_shifting_the_rest(write_file):
    with pytest.raises(UsageError, match=r"Row 3 of .*log\.csv"):
        read_pairs(open_source(write_file("user,item\n1,2\n3,4,5\n")), InputSettings())
