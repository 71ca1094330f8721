import pytest
from pydantic import ValidationError

from recpipe.base.errors import UsageError
from recpipe.data.settings import SplitSettings
from recpipe.data.validation.settings import ValidateSettings
from recpipe.sources.settings import InputSettings
from tests.input_fixtures import find_files


def test_files_directories_and_globs_give_sorted_distinct_files(write_file, tmp_path):
    expected = [write_file("x", name) for name in ("a.CSV", "b.csv.gz", "day=2/c.parquet")]
    for name in ("_SUCCESS", ".a.csv", "README.md"):
        write_file("x", name)
    assert find_files([str(expected[1]), str(tmp_path), str(tmp_path / "**/*.parquet")]) == expected


def test_a_name_with_brackets_is_not_a_glob(write_file):
    path = write_file("x", "sales [old].csv")
    assert find_files([str(path)]) == [path]


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.csv", "gone.csv does not exist"), ("*.tsv", "No file matches"), ("empty.csv", "empty.csv is empty")],
)
def test_missing_and_empty_files_fail_by_name(write_file, tmp_path, name, message):
    write_file("", "empty.csv")
    with pytest.raises(UsageError, match=message):
        find_files([str(tmp_path / name)])


def test_directory_without_data_files_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="holds no data files"):
        find_files([str(tmp_path)])


def test_single_path_is_converted_to_list(tmp_path):
    assert InputSettings(interactions="a.csv").interactions == ["a.csv"]
    assert InputSettings(interactions=tmp_path).interactions == [str(tmp_path)]


@pytest.mark.parametrize(
    ("section", "values"),
    [
        (InputSettings, {"encoding": "klingon"}),
        (InputSettings, {"encoding": "base64"}),
        (InputSettings, {"timezone": "Mars/Olympus"}),
        (InputSettings, {"columns": {"user": 0}}),
        (InputSettings, {"columns": {"user": False}}),
        (InputSettings, {"columns": {"rating": True}}),
        (InputSettings, {"columns": {"usr": 1}}),
        (ValidateSettings, {"rating_scale": [5, 1]}),
        (SplitSettings, {"valid": 0.5, "test": 0.5}),
    ],
)
def test_invalid_settings_are_rejected(section, values):
    with pytest.raises(ValidationError):
        section(**values)


@pytest.mark.parametrize("workspace", ["workspace", "out/shop", "."])
@pytest.mark.parametrize("pattern", ["", "*", "**/*.*"])
def test_workspace_below_the_input_is_not_read(write_file, tmp_path, workspace, pattern):
    expected = [write_file("x", "events.csv"), write_file("x", "logs/runs/day.csv")]
    for name in ("runs/20240101-000000-abcd/run.json", "artifacts/validate/1/clean.parquet", "current.json"):
        write_file("x", f"{workspace}/{name}")
    assert find_files([str(tmp_path / pattern)]) == expected
    table = tmp_path / workspace / "artifacts/validate/1/clean.parquet"
    assert find_files([str(table)]) == find_files([str(table.parent)]) == [table]
