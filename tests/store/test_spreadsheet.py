"""Formula escaping in the CSV copies of a release."""

import csv
import shutil
import subprocess

import polars as pl
import pytest

from recpipe.store.spreadsheet import write_csv

FORMULA_LIKE_IDS = ["=1+1", "+1+1", "-1+2", "@SUM(1)", "\t=2", " =3", "'=4", '=HYPERLINK("x","y")', "é,\n=5", "plain"]


@pytest.fixture
def csv_path(tmp_path):
    table = pl.DataFrame(
        {"item": FORMULA_LIKE_IDS, "typical": [[item, "b"] for item in FORMULA_LIKE_IDS], "score": -1.5}
    )
    write_csv(path := tmp_path / "lists.csv", table.lazy())
    return path


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_no_text_in_a_csv_starts_a_formula_and_escaping_is_reversible(csv_path):
    rows = read_rows(csv_path)
    assert not any(row[name].lstrip()[0] in "=+-@" for row in rows for name in ("item", "typical"))
    assert [row["item"].removeprefix("'") for row in rows] == FORMULA_LIKE_IDS and {row["score"] for row in rows} == {
        "-1.5"
    }


@pytest.mark.skipif(not shutil.which("ssconvert"), reason="needs a spreadsheet: apt-get install gnumeric")
def test_a_real_spreadsheet_shows_the_ids_as_text(csv_path, tmp_path):
    def evaluate_cells(path):
        subprocess.run(["ssconvert", path, tmp_path / "evaluated.csv"], check=True, capture_output=True)
        return [row["item"] for row in read_rows(tmp_path / "evaluated.csv")]

    assert [cell.removeprefix("'") for cell in evaluate_cells(csv_path)] == [
        item.removeprefix("'") for item in FORMULA_LIKE_IDS
    ]
    (tmp_path / "unescaped.csv").write_text("item,rank\n=1+1,1\n")
    assert evaluate_cells(tmp_path / "unescaped.csv")[0] == "2"
