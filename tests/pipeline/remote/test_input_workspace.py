"""A workspace below an input prefix on S3."""

from tests.input_fixtures import find_files


def test_workspace_below_the_input_prefix_is_not_read(bucket):
    for name in ("events.csv", "out/runs/20240101-000000-abcd/run.json", "out/artifacts/validate/1/clean.parquet"):
        (bucket / f"log/{name}").write_bytes(b"x")
    root = str(bucket).replace("[", "[[]")
    for pattern in (f"{bucket}/log", f"{root}/log/*", f"{root}/log/**/*.*"):
        assert [path.name for path in find_files([pattern])] == ["events.csv"]
