"""Write `workspace.tar.xz`: a format 1 workspace, its synthetic input and the results of querying it.

Run it with commit 108c22b on `PYTHONPATH`, in an empty directory. Never regenerate the archive with newer code: it
represents the workspaces that users already have.
"""

import json
import shutil
import tarfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from typer.testing import CliRunner

import recpipe
from recpipe.cli.main import app
from recpipe.errors import DataError
from recpipe.flows import connection
from recpipe.models.scorer import Scorer
from recpipe.store.folder import Folder

WORKSPACE = Path("workspace").absolute()
SETTINGS = {
    "task": "ranking",
    "input.items": "items.csv",
    "split.method": "time",
    "impute.method": "none",
    "cluster.method": "none",
    "graph.half_life_days": "none",
    "graph.weighting": "binary",
    "export.k": 10,
    "export.similar": 3,
    "gate.enabled": False,
}
RATING = {"task": "rating"}
SMALL_MODEL = {"dim": 4, "epochs": 3}
LIGHTGCN = SMALL_MODEL | {"name": "lightgcn", "temperature": 0.2}
RELEASES = {
    "pruned": {"model.name": "popular", "export.k": 5},
    "popular": {"model.name": "popular"},
    "bias": RATING | {"model.name": "bias"},
    "rating_knn": RATING | {"model.name": "item-knn"},
    "rating_blend": RATING | {"model": {"name": "blend", "members": ["bias", "user-knn"], "weights": [1, 1]}},
    "cluster_correction": RATING
    | {"model": SMALL_MODEL | {"name": "sage"}, "impute.method": "knn"}
    | {"cluster.method": "genetic", "cluster.clusters": 4, "cluster.generations": 2},
    "ranking_knn": {"model.name": "item-knn"},
    "spectral": {"model": {"name": "spectral", "rank": 4}, "export.popularity_power": -0.2},
    "blend": {"model": {"name": "blend", "members": ["ease", LIGHTGCN], "weights": [1, 1], "popularity": 0.1}},
    "galore": {"model": LIGHTGCN, "augment": {"method": "galore", "allowance": 0.9, "epochs": 2, "clusters": 2}},
    "lgcf": {"model": {"name": "lgcf", "backbone": LIGHTGCN, "dim": 4, "epochs": 1, "pairs": 64, "candidates": 10}},
    "auto": {"model": {"name": "auto", "effort": "quick"}},
    "unknown_settings": {"model.name": "ease", "export.k": 8},
    "current": {"model.name": "ease", "export.block": ["i0"], "export.csv": True},
    "rolled_back": {"model.name": "item-knn", "export.k": 9},
}


def write_inputs():
    """Each day, 40 of 80 users rate two items: one of their own group highly, and an arbitrary one low."""
    rng, rows = np.random.default_rng(0), []
    for day in range(11):
        for user in rng.choice(80, 40, replace=False).tolist():
            timestamp = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(day, minutes=user)
            for item in (rng.integers(15) * 4 + user % 4, rng.integers(60)):
                rating = rng.integers(4, 6) if item % 4 == user % 4 else rng.integers(1, 3)
                rows.append((f"u{user}", f"i{item}", int(rating), timestamp))
    events = pl.DataFrame(rows, ["user", "item", "rating", "timestamp"], orient="row")
    events.head(800).write_csv("events.csv")
    events.write_csv("next_events.csv")
    items = [(f"i{index}", f"Item {index}", f"c{index % 4}") for index in range(60)]
    pl.DataFrame(items, ["item", "title", "category"], orient="row").write_csv("items.csv")


def run_pipeline(settings, events="events.csv"):
    return recpipe.run(events, settings=SETTINGS | settings, workspace=WORKSPACE).run_id


def run_command(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def add_unknown_settings(run_id):
    """Store a key and a value that the settings classes reject, as another version could have."""
    release = Folder.open(WORKSPACE / "releases" / run_id)
    record_path = WORKSPACE / "runs" / run_id / "run.json"
    record = json.loads(record_path.read_text())
    for settings in (release.notes["settings"], record["settings"]):
        for section in ("input", "export", "retention", "model"):
            settings[section]["removed_option"] = True
        settings["export"]["shard_rows"] = 0
    record_path.write_text(json.dumps(record))
    (release.path / "manifest.json").unlink()
    Folder.seal(release.path, release.notes)


def query_release(path):
    release = recpipe.load(path)
    pairs = {"user": ["u1", "u2", "u2", "unknown"], "item": ["i5", "i6", "i7", "i5"]}
    return {
        "recommend": release.recommend(["u1", "u2", "unknown"], 3).to_dicts(),
        "explain": release.recommend("u1", 3, explain=True).to_dicts(),
        "items": release.recommend(items=["i1", "i5"], k=3).to_dicts(),
        "similar": release.similar("i5").to_dicts(),
        "predict": release.predict(pl.DataFrame(pairs)).to_dicts(),
    }


def remove_large_artifacts():
    """Keep the archive small. Artifacts are a cache, which pruning also removes."""
    for path in {path.parent for path in WORKSPACE.glob("artifacts/*/*/*") if path.stat().st_size > 25_000}:
        shutil.rmtree(path)


def list_scorer_kinds(description):
    kinds = {description["kind"]}
    for nested in description.get("scorers", {}).values():
        for member in nested if isinstance(nested, list) else [nested]:
            kinds |= list_scorer_kinds(member)
    return kinds


def verify_coverage(run_ids):
    releases = {name: Folder.open(WORKSPACE / "releases" / run_ids[name]) for name in list(RELEASES)[1:]}
    descriptions = [release.child("model/train").notes["scorer"] for release in releases.values()]
    assert set().union(*map(list_scorer_kinds, descriptions)) == set(Scorer.kinds)
    assert releases["cluster_correction"].has("model/cluster/correction")


def write_archive(expected):
    """Reports and run records name the working directory, which is replaced by `.`."""
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    shutil.rmtree(WORKSPACE / "tmp")
    directory = str(Path.cwd()).encode()
    for path in (*WORKSPACE.glob("runs/*/*"), *WORKSPACE.glob("index.*")):
        path.write_bytes(path.read_bytes().replace(directory, b"."))
    # Sorted by file name, so that similar files compress together.
    paths = sorted((path for path in Path().rglob("*") if path.is_file()), key=lambda path: (path.name, path))
    with tarfile.open(Path(__file__).with_name("workspace.tar.xz"), "w:xz", preset=9) as archive:
        for path in paths:
            assert directory not in path.read_bytes(), path
            member = tarfile.TarInfo(path.as_posix())
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


def write_workspace():
    write_inputs()
    connection.start()
    run_ids = {name: run_pipeline(settings) for name, settings in RELEASES.items()}
    run_command("rollback")
    run_ids["held"] = run_pipeline({"model.name": "popular", "gate.enabled": True, "gate.max_churn": 0})
    with suppress(DataError):
        run_pipeline({"model.name": "popular", "validate.checks.volume.threshold": 2}, "next_events.csv")
    run_ids["failed"] = run_command("runs")[0]["run_id"]
    run_command("prune", "--keep", str(len(RELEASES) - 2))
    verify_coverage(run_ids)
    release_paths = {name: WORKSPACE / "releases" / run_id for name, run_id in run_ids.items()}
    expected = {
        "run_ids": run_ids,
        "queries": {name: query_release(path) for name, path in release_paths.items() if path.is_dir()},
        "releases": run_command("releases"),
        "runs": [{key: row[key] for key in ("run_id", "status", "model")} for row in run_command("runs")],
    }
    add_unknown_settings(run_ids["unknown_settings"])
    remove_large_artifacts()
    write_archive(expected)


if __name__ == "__main__":
    write_workspace()
