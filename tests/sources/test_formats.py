import bz2
import csv
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from recpipe.base.errors import UsageError
from recpipe.schemas.events import EVENTS
from recpipe.sources.events import read_events
from recpipe.sources.settings import InputSettings
from tests.input_fixtures import open_files

HEADER = "user_id,item_id,rating,timestamp\n"
BODY = "007,café,4.5,1700000000\n7,b,3,1700000001\n8,b,,1700000002\n"
REFERENCE_CSV = HEADER + BODY
TABLE = pl.DataFrame(
    {
        "user_id": ["007", "7", "8"],
        "item_id": ["café", "b", "b"],
        "rating": [4.5, 3, None],
        "timestamp": [1700000000, 1700000001, 1700000002],
    }
)


def encode_parquet(table):
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def encode_workbook(**sheets):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"default_date_format": "dd/mm/yy hh:mm"}) as workbook:
        for title, rows in sheets.items():
            worksheet = workbook.add_worksheet(title)
            for number, row in enumerate(rows):
                worksheet.write_row(number, 1, row)
    return buffer.getvalue()


def encode_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def encode_tar(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        (member := tarfile.TarInfo("./days/1.csv.gz")).size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


ROWS = [TABLE.columns, *TABLE.rows()]
ENCODINGS = {
    **{encoding: REFERENCE_CSV.encode(encoding) for encoding in ("utf-16", "utf-32", "cp1252")},
    "big-endian utf-16": ("\ufeff" + REFERENCE_CSV.replace("\n", "\r\n")).encode("utf-16-be"),
    "bzip2": bz2.compress(REFERENCE_CSV.encode()),
    "xz": lzma.compress(REFERENCE_CSV.encode()),
    "zstd": pa.compress(REFERENCE_CSV.encode(), "zstd", asbytes=True),
    "zip": encode_zip({"README.md": "Our log", "__MACOSX/._log.csv": "\0", "log.csv": REFERENCE_CSV}),
    "tar": encode_tar(gzip.compress(REFERENCE_CSV.encode())),
    "zipped parquet": encode_zip({"log.parquet": encode_parquet(TABLE)}),
    "JSON Lines": TABLE.write_ndjson(),
    "JSON Lines with a comment": "# exported today\n" + TABLE.write_ndjson(),
    "grouped Unix times": REFERENCE_CSV.replace(",", ";").replace("1700000", "1.700.000."),
    "JSON array": json.dumps(TABLE.to_dicts(), indent=1),
    "nested JSON": TABLE.select(pl.exclude("user_id"), user=pl.struct(id="user_id", age=1)).write_ndjson(),
    "workbook": encode_workbook(log=ROWS),
    "workbook with a title and notes": encode_workbook(
        notes=[["By", "Ann"], ["On", "Monday"]], log=[["Sales"], [], *ROWS]
    ),
    "workbook with dates": encode_workbook(log=[ROWS[0], *TABLE.with_columns(pl.from_epoch("timestamp")).rows()]),
    "RecBole": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n" + BODY.replace(",", "\t"),
    "padded values": REFERENCE_CSV.replace("b,", "\xa0b ,").replace("\n7", "\n 7"),
    **{f"separator {separator!r}": REFERENCE_CSV.replace(",", separator) for separator in ("\t", ";", "|", "::", ", ")},
    **{f"no header {separator!r}": BODY.replace(",", separator) for separator in (",", "\t", ";", "|", "::")},
    "gzip": gzip.compress(REFERENCE_CSV.encode()),
    "parquet": encode_parquet(TABLE),
    "parquet with typed times": encode_parquet(TABLE.with_columns(pl.from_epoch("timestamp"))),
    "byte-order mark": "\ufeff" + REFERENCE_CSV,
    "CRLF": REFERENCE_CSV.replace("\n", "\r\n"),
    "CR": REFERENCE_CSV.replace("\n", "\r"),
    "no final newline": REFERENCE_CSV.rstrip(),
    "empty rows": "\n" + REFERENCE_CSV.replace("\n", "\n\n  \n,,,\n"),
    "title": "Ratings by user and product\nExported,2024-01-31\n\n" + REFERENCE_CSV,
    "title and no header": "Our ratings\n" + BODY,
    "sep line": "sep=;\n" + REFERENCE_CSV.replace(",", ";"),
    "names as words": "User ID ,ITEM ID,Rating,Time Stamp\n" + BODY,
    "all quoted": TABLE.write_csv(quote_style="always"),
    "other order": TABLE.select(TABLE.columns[::-1]).write_csv(),
    "trailing separator": REFERENCE_CSV.replace("\n", ",\n"),
    "trailing separator below the header": HEADER + BODY.replace("\n", ",\n"),
    "decimal comma": REFERENCE_CSV.replace(",", ";").replace(".", ","),
    "extra column with line breaks": TABLE.with_columns(note=pl.lit('Good, "very"\ngood, really')).write_csv(),
}


def test_reference_csv_gives_expected_values(read_log):
    events = read_log(REFERENCE_CSV, with_positions=True)
    assert events.schema == pl.Schema(EVENTS)
    assert events.drop("order_id", "price").row(0) == (
        0,
        2,
        "007",
        "café",
        4.5,
        None,
        datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC),
        *[None] * 3,
    )
    assert events["rating"].to_list() == [4.5, 3, None]


@pytest.mark.parametrize("form", ENCODINGS)
def test_every_format_gives_equal_events(read_log, form):
    assert_frame_equal(read_log(ENCODINGS[form]), read_log(REFERENCE_CSV))


@pytest.mark.parametrize("table", [TABLE, TABLE.lazy(), TABLE.to_arrow(), TABLE.to_pandas()], ids=type)
def test_a_table_gives_the_same_events_as_a_file(read_log, read_table, table):
    assert_frame_equal(read_table(table), read_log(REFERENCE_CSV))


def test_a_pandas_column_may_mix_numbers_and_text(read_table):
    table = pd.DataFrame({"user": [1, 2], "item": [71053, "85123A"]}).set_index("user")
    assert read_table(table).select("user", "item").rows() == [
        ("1", "71053"),
        ("2", "85123A"),
    ]


def test_columns_aligned_with_spaces_are_read(read_log):
    assert read_log("  1   10  4\n 22   11  5 \n").select("user", "item", "rating").rows() == [
        ("1", "10", 4),
        ("22", "11", 5),
    ]


def test_files_of_several_formats_make_one_log(write_file):
    files = [write_file(REFERENCE_CSV, "a.csv"), write_file(ENCODINGS["parquet with typed times"], "b.parquet")]
    events, result = read_events(open_files(*files), InputSettings())
    assert events.select("file_index", "row").rows() == [(0, 2), (0, 3), (0, 4), (1, 1), (1, 2), (1, 3)]
    assert_frame_equal(events[:3, 2:], events[3:, 2:])
    assert result.to_metadata()["files"] == [{"name": "a.csv", "rows": 3}, {"name": "b.parquet", "rows": 3}]
    assert result.columns == {"user": "user_id", "item": "item_id", "rating": "rating", "timestamp": "timestamp"}


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16-le"])
def test_other_encodings_require_the_setting(read_log, encoding):
    text = REFERENCE_CSV.replace("café", "コーヒー")
    with pytest.raises(UsageError, match=r"input\.encoding"):
        read_log(text.encode(encoding))
    assert_frame_equal(read_log(text.encode(encoding), encoding=encoding), read_log(text))


def test_adjacency_lists_give_one_row_per_item(read_log):
    events = read_log("0 1 2\n1 5 06 7 \n\n2 9\n3\n", with_positions=True)
    expected = [
        (1, "0", "1"),
        (1, "0", "2"),
        (2, "1", "5"),
        (2, "1", "06"),
        (2, "1", "7"),
        (4, "2", "9"),
        (5, "3", None),
    ]
    assert events.select("row", "user", "item").rows() == expected


@pytest.mark.parametrize(("first", "rest"), [("\t", " "), (",", ","), ("\t", ",")])
def test_adjacency_lists_accept_tabs_and_commas(read_log, first, rest):
    lists = {str(user): [str(item) for item in range(10, 11 + user)] for user in range(5)}
    text = "".join(f"{user}{first}{rest.join(items)}\n" for user, items in lists.items())
    assert read_log(text).select("user", "item").rows() == [(user, item) for user in lists for item in lists[user]]


def test_a_typed_table_may_end_in_a_row_of_totals(read_table):
    table = TABLE.with_columns(pl.from_epoch("timestamp"), user_id=pl.Series(["1", "2", "Total"]))
    assert read_table(table)["problem"].to_list() == [None, None, "header or totals row"]


def test_equal_length_lists_require_format_setting(read_log):
    text = "0 11 52 73\n1 25 46 97\n"
    with pytest.raises(UsageError, match=r"input\.format=lists"):
        read_log(text)
    assert read_log(text, format="lists")["item"].to_list() == ["11", "52", "73", "25", "46", "97"]


def test_json_keeps_every_digit_and_reports_a_broken_line(read_log):
    text = '{"user": 12345678901234567891, "item": 1}\n{"user": 1,\n\n[1]\n{"item": "007", "user": "ann"}\n'
    assert read_log(text, with_positions=True).select("row", "user", "item", "problem").rows() == [
        (1, "12345678901234567891", "1", None),
        (2, None, None, "ragged row"),
        (4, None, None, "ragged row"),
        (5, "ann", "007", None),
    ]


def test_several_sheets_that_could_be_the_log_need_a_setting(read_log):
    workbook = encode_workbook(**{"2023": ROWS, "2024": [[], *ROWS[:2]]})
    with pytest.raises(UsageError, match=r"input\.sheets=2023"):
        read_log(workbook)
    assert read_log(workbook, sheets=[2023, 2024], with_positions=True)["row"].to_list() == [2, 3, 4, 3]


def test_row_with_only_unused_values_is_not_blank(read_log):
    assert read_log("user,item,note\n1,2,\n,,\n,,lost\n", with_positions=True)["row"].to_list() == [2, 4]


def test_a_short_and_a_long_row_do_not_cancel_out(read_log):
    assert read_log("user,item,note\n1,2,a\n3,4\n5,6,b,")["problem"].to_list() == [None, "ragged row", "ragged row"]


UNREADABLE = {
    "is empty": " \n\n",
    "header but no rows": HEADER,
    "no rows in": encode_parquet(TABLE.clear()),
    "binary data": bytes(range(32)) * 9,
    "damaged .*zip": encode_workbook(log=ROWS)[:-40],
    "damaged .*compressed stream": pa.compress(REFERENCE_CSV.encode(), "zstd", asbytes=True)[:-9],
    "holds no data files": encode_zip({"photo.png": "x"}),
    "web page": "<!DOCTYPE html><title>502 Bad Gateway</title>",
    "middle of a row, at line 3": TABLE.write_ndjson()[:-9],
    "middle of a row, at line 29": HEADER + BODY * 9 + "7,b,3,170",
    "truncated: .* at line 3": 'user,item\n1,"Red, big"\n2,"Blue',
    "only one column": "user\n1\n2\n",
    "differing numbers of fields": "a b c\nd e f g h\ni j\nk l m n\n",
    "header of .* has 2 fields": "user,item\n1,2,3\n4,5,6\n",
    "looks truncated": REFERENCE_CSV + "9,b",
    "truncated or damaged": gzip.compress(REFERENCE_CSV.encode())[:-12],
    "truncated or damaged .*[Pp]arquet": encode_parquet(TABLE)[:-20],
    "Line 3 .* stray quote": 'user,item\n1,a\n2,"b\n3,c\n4,d\n',
    "Line 2 .* stray quote": 'user,item\n1,"a\n2,b\n3,c"\n4,d\n',
}


@pytest.mark.parametrize("message", UNREADABLE)
def test_an_unreadable_file_fails_with_its_name_and_the_cause(read_log, message):
    with pytest.raises(UsageError, match=message) as error:
        read_log(UNREADABLE[message])
    assert "log1.csv" in str(error.value)


def test_rows_that_are_not_events_are_marked_not_lost(read_log):
    events = read_log(REFERENCE_CSV + HEADER + "9,b\n9,b,1,2,3\nTotal,,7.5,\n")
    assert events["problem"][3:].to_list() == [
        "header or totals row",
        "ragged row",
        "ragged row",
        "header or totals row",
    ]
    assert events["raw"][4:6].to_list() == ["9,b", "9,b,1,2,3"]


@pytest.mark.parametrize("first", [",kettle", "alice,", "u1"])
def test_incomplete_first_row_is_not_a_title(read_log, first):
    assert read_log(f"{first}\nbob,mug\neve,mug\nian,pot\n").height == 4


@pytest.mark.parametrize("seed", range(30))
def test_csv_writer_output_round_trips(read_log, seed, monkeypatch):
    monkeypatch.setattr("recpipe.sources.files.delimited.BLOCK_BYTES", 256)
    rng = random.Random(seed)
    letters, note = [("ab0 ,;|\t\"'é#", "a note\nof two lines"), ("ab0 'é#", "")][seed % 2]

    def generate_word():
        return "x" + "".join(rng.choices(letters, k=rng.randrange(4))) + "y"

    widths = rng.choices([3, 2, 4, 0], [30, 1, 1, 1], k=80)
    rows = [[generate_word(), generate_word(), note if width == 3 else "", ""][:width] for width in widths]
    csv.writer(text := io.StringIO(), delimiter=rng.choice(",;|\t")).writerows([["user", "item", "note"], *rows])
    expected = [
        (number, *row[:2], None) if len(row) == 3 else (number, None, None, "ragged row")
        for number, row in enumerate(rows, 2)
        if row
    ]
    assert read_log(text.getvalue(), with_positions=True).select("row", "user", "item", "problem").rows() == expected


@pytest.mark.parametrize("seed", range(10))
def test_fuzzed_text_is_rejected_or_keeps_every_line(read_log, seed):
    rng = random.Random(seed)
    accepted_count = 0
    for _ in range(12):
        body = list(rng.choice([BODY * 3, "a,b,1,2024-01-31T10:00\nc,d,2,31/01/2024\n"]))
        for _ in range(rng.randrange(1, 12)):
            body[rng.randrange(len(body))] = rng.choice(["", *",;:\n\t\0 -.e9", "1e400", "9" * 20])
        lines = "".join(body).split("\n")
        try:
            events = read_log(HEADER + "".join(body), with_positions=True)
        except UsageError as error:
            assert "log1.csv" in str(error) or "--set" in str(error)
        else:
            assert events["row"].to_list() == [n for n, line in enumerate(lines, 2) if line.strip(", \t\0")]
            accepted_count += 1
    assert accepted_count >= 3


@pytest.mark.parametrize("form", ENCODINGS)
def test_corrupted_file_is_read_or_raises_usage_error(read_log, form):
    assert_frame_equal(read_log(ENCODINGS[form]), read_log(REFERENCE_CSV))
    rng = random.Random(form)
    for _ in range(3):
        data = bytearray(saved if isinstance(saved := ENCODINGS[form], bytes) else saved.encode())
        for _ in range(rng.randrange(1, 4)):
            data[rng.randrange(len(data))] = rng.choice([*b'",\n\0', rng.randrange(256)])
        try:
            assert read_log(bytes(data[: rng.choice([None, len(data) // 2])]), with_positions=True).schema == pl.Schema(
                EVENTS
            )
        except UsageError as error:
            assert "log1.csv" in str(error) or "--set" in str(error)


def encode_workbook_with_distant_cell():
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as workbook:
        (worksheet := workbook.add_worksheet()).write_row(0, 0, ["user", "item"])
        worksheet.write(1_000_000, 900, 1)
    return buffer.getvalue()


OVERSIZED_INPUTS = {
    "field of over 100,000 bytes": lambda: REFERENCE_CSV + "x" * 100_001 + ",a,1,1700000000\n",
    "line of over 8 MiB": lambda: gzip.compress(REFERENCE_CSV.encode() + b"x" * 2**24, 1),
    "more than 1,000 columns": lambda: "user,item" + ",x" * 999 + "\n1,2" + ",3" * 999 + "\n",
    "more than 100 times its size": lambda: gzip.compress(b"1,2\n" * 2**18) * 2000,
    "more than 30,000,000 cells": encode_workbook_with_distant_cell,
}


@pytest.mark.parametrize("message", OVERSIZED_INPUTS)
def test_oversized_input_error_names_file_and_limit(read_log, message):
    with pytest.raises(UsageError, match=f"log1.csv.*{message}"):
        read_log(OVERSIZED_INPUTS[message]())


@pytest.mark.parametrize("form", ["CRLF", "gzip", "parquet", "workbook"])
def test_the_size_limit_holds_for_every_format(read_log, form):
    with pytest.raises(UsageError, match=r"input\.max_gib"):
        read_log(ENCODINGS[form], max_gib=90 / 2**30)


@pytest.mark.parametrize("units", [",,stars,s", "-,,-,-", "id,,int,date"])
def test_units_row_is_not_an_event(read_log, units):
    events = read_log(f"{HEADER}{units}\n{BODY}")
    assert events["problem"][0] == "header or totals row"
    assert_frame_equal(events[1:], read_log(REFERENCE_CSV))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user,item\nann,mug\n1,2\n3,4\n", None),
        ("user,item,rating\nann,mug,\n1,2,3\n3,4,5\n", None),
        ("user,item,rating\n1,2,good\n1,2,3\n", "unparsable value"),
    ],
)
def test_unusual_first_event_is_not_a_units_row(read_log, text, expected):
    assert read_log(text)["problem"][0] == expected
