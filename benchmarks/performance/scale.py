"""Time and memory of every stage, model and command on synthetic logs.

`python -m benchmarks.performance.scale {stages,models,commands} [SIZE...]`. Each is timed as a new process, and as a
call in this process, whose libraries are already loaded.
"""

import sys
import time
from collections import defaultdict
from dataclasses import asdict
from functools import cache
from pathlib import Path

import polars as pl

import recpipe
from benchmarks.support.commands import build_set_options, run_cli, run_pipeline
from benchmarks.support.datasets import make_temporary_directory
from benchmarks.support.output import format_usage, print_table
from benchmarks.support.shop import write_shop_log
from benchmarks.support.synthetic import SIZES
from recpipe.models.registry import MODELS, parse_model_settings
from recpipe.schemas.stage_results import GraphResult
from recpipe.search.resource_limits import estimate_total_memory
from recpipe.store.artifact import Artifact
from recpipe.training.costs import GraphSize

SHORT_TRAINING = {"epochs": 6, "temperature": 0.14}  # the same steps at every size, where the model has such settings
PAIR_COUNT = 100_000


@cache
def get_shop_log(size: str) -> Path:
    return write_shop_log(size, make_temporary_directory(), seed=1)


def time_call(function, *arguments, **options):
    start_time = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start_time


def build_growth_row(label, measured):
    """`measured` is seconds and GiB at each size."""
    sides = zip(*measured[-2:], strict=True) if len(measured) > 1 else ()
    return (
        label,
        *(format_usage(*usage) for usage in measured),
        " / ".join(f"{last / before:.1f}×" for before, last in sides),
    )


def sum_by_task(record):
    """Return the total seconds and peak GiB of each task, over both fits."""
    totals: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
    for step in filter(lambda step: step["artifact"], record["stages"]):
        seconds, gib = totals[step["task"]]
        totals[step["task"]] = seconds + step["seconds"], max(gib, (step["peak_bytes"] or 0) / 2**30)
    return totals


def measure_stages(sizes):
    """Measure a default `lightgcn` run, then the stages that run only with ratings or GALORE."""
    default_runs, python_cells, extra_stage_totals = [], [], []
    for size in sizes:
        default_runs.append(run_pipeline(get_shop_log(size), "lightgcn"))
        short_settings = [f"model.{key}={value}" for key, value in SHORT_TRAINING.items()]
        workspace = Path(default_runs[-1].output["release"]).parents[1]
        rated = get_shop_log(size).with_name("rated.parquet")
        extra_stage_totals.append(
            sum_by_task(
                run_pipeline(
                    get_shop_log(size),
                    "lightgcn",
                    *short_settings,
                    "augment.method=galore",
                    workspace=workspace,
                    until="train",
                ).output
            )
            | sum_by_task(run_pipeline(rated, "bias", until="impute").output)
        )
    recpipe.run(get_shop_log("small"), model="popular", workspace=make_temporary_directory())
    for size in sizes[:2]:
        record, seconds = time_call(
            recpipe.run, get_shop_log(size), model="lightgcn", workspace=make_temporary_directory()
        )
        python_cells.append(format_usage(seconds, max(gib for _, gib in sum_by_task(asdict(record)).values())))
    totals = [sum_by_task(result.output) for result in default_runs]
    rows = [build_growth_row(name, [total[name] for total in totals]) for name in totals[-1]]
    rows += [
        build_growth_row(name, [total[name] for total in extra_stage_totals])
        for name in ("impute", "augment", "train_augmented")
    ]
    rows.append(build_growth_row("Whole command", [(result.seconds, result.peak_gib) for result in default_runs]))
    rows.append(("Whole call in Python", *python_cells, *[""] * (len(sizes) + 1 - len(python_cells))))
    print_table(["Stage", *sizes, "Growth in time / memory"], rows)


def measure_models(sizes):
    """Measure each model's first fit in a separate process, and print its cost estimate."""
    workspaces = {size: make_temporary_directory() for size in sizes}

    def build_row(name, task):
        fields = MODELS[name].settings_class.model_fields
        overrides = {key: value for key, value in SHORT_TRAINING.items() if key in fields and "temperature" in fields}
        settings = [
            f"task={task}",
            "graph.half_life_days=none",
            *(f"model.{key}={value}" for key, value in overrides.items()),
        ]
        measured, estimate = [], ""
        for size in sizes:
            path = get_shop_log(size).with_name("rated.parquet") if task == "rating" else get_shop_log(size)
            model, shape = parse_model_settings({"name": name, **overrides}), GraphSize(*SIZES[size])
            if model.find_limit_violation(shape, task):
                break
            steps = run_pipeline(path, name, *settings, workspace=workspaces[size], until="train").output["stages"]
            train_step = [step for step in steps if step["task"] == "train"][-1]
            measured.append((train_step["seconds"], train_step["peak_bytes"] / 2**30))
            graph = Artifact.from_path(Path(next(step["artifact"] for step in steps if step["task"] == "graph")))
            assert graph
            cost = model.estimate_cost(GraphSize(**graph.get_result(GraphResult).size), task)
            estimate = f"{cost.trial:.0f} units, {estimate_total_memory(cost) / 2**30:.1f} GiB"
        label, *cells, growth = build_growth_row(f"`{name}`, {task}", measured)
        return label, *cells, *["refused"] * (len(sizes) - len(cells)), growth, estimate

    cases = [
        (name, task) for name, model in MODELS.items() for task in model.tasks if not model.settings_class.composite
    ]
    print_table(["Model", *sizes, "Growth in time / memory", "Estimate"], (build_row(*case) for case in cases))


def measure_commands(sizes):
    """Measure each command on a workspace with two releases of `item-knn`."""
    timings = defaultdict(list)
    for size in sizes:
        for label, (result, seconds) in _time_commands(size):
            timings[label].append(
                format_usage(result.seconds, result.peak_gib) + (f"; {seconds:.2f} s" if seconds else "")
            )
    print_table(["Command; and the same in Python", *sizes], ((label, *cells) for label, cells in timings.items()))


def _time_commands(size):
    path, workspace, directory = get_shop_log(size), make_temporary_directory(), make_temporary_directory()
    fixed_settings = {"graph.half_life_days": "none", "graph.weighting": "binary", "gate.enabled": False}
    settings = build_set_options([f"{key}={value}" for key, value in fixed_settings.items()])
    pairs = pl.read_parquet(path, columns=["user", "item"], n_rows=PAIR_COUNT)
    pairs.write_parquet(directory / "pairs.parquet")
    user, item = pairs.row(0)
    run_arguments = "run", path, "--model", "item-knn", *settings

    def time_cli_and_call(*arguments, call=None):
        return run_cli(*arguments, "--workspace", workspace), call and time_call(call)[1]

    def build_run_call(function=recpipe.run, **options):
        return lambda: function(path, settings=fixed_settings, **({"workspace": make_temporary_directory()} | options))

    recpipe.run(get_shop_log("small"), model="item-knn", workspace=make_temporary_directory())
    yield "`run`", time_cli_and_call(*run_arguments, call=build_run_call(model="item-knn"))
    yield (
        "`run`, unchanged",
        time_cli_and_call(*run_arguments, call=build_run_call(model="item-knn", workspace=workspace)),
    )
    yield "`run`, with another `export.k`", time_cli_and_call(*run_arguments, "--set", "export.k=40")
    queries = {
        "`recommend`": (("recommend", user), lambda release: release.recommend(user)),
        "`recommend --explain`": (
            ("recommend", user, "--explain"),
            lambda release: release.recommend(user, explain=True),
        ),
        "`recommend --items`": (("recommend", "--items", item), lambda release: release.recommend(items=item)),
        "`similar`": (("similar", item), lambda release: release.similar(item)),
        f"`predict`, {PAIR_COUNT:,} pairs": (
            ("predict", directory / "pairs.parquet", "--output", directory / "scores.parquet"),
            lambda release: release.predict(pairs),
        ),
    }
    for label, (arguments, query) in queries.items():
        yield label, time_cli_and_call(*arguments, call=lambda query=query: query(recpipe.load(workspace)))
    for command in ("inspect", "inspect export", "report", "runs", "diff", "releases", "rollback", "prune"):
        yield f"`{command}`", time_cli_and_call(*command.split())
    yield "`init`", (run_cli("init", path, "--output", directory / "recpipe.yaml"), None)
    yield "`compare`, two models", time_cli_and_call("compare", path, "--models", "popular,item-knn", *settings)
    tuning = "--model", "item-knn", "--trials", 3, "--output", directory / "tuned.yaml"
    yield "`tune`, three trials", time_cli_and_call("tune", path, *tuning, *settings)


if __name__ == "__main__":
    {"stages": measure_stages, "models": measure_models, "commands": measure_commands}[sys.argv[1]](
        sys.argv[2:] or ["small", "medium", "large"]
    )
