"""The blocks of the index page, which lists a workspace's runs and draws trends across releases."""

from collections.abc import Iterator, Mapping, Sequence

from recpipe.report.blocks import Badge, Block, Link, Table
from recpipe.report.run_listing import Summary, format_main_metric, format_model, list_distinguishing_settings
from recpipe.report.run_summary import get_status_badge
from recpipe.report.text import truncate_text

_EXPANDED_ROW_COUNT = 30
_MAX_NOTE_LENGTH = 160


def build_header_lines(runs: Sequence[Summary]) -> list[str]:
    latest_run, current_id = runs[-1], next((run["run_id"] for run in runs if run["current"]), None)
    status_line = f"The latest run's status is {latest_run['status']}. {latest_run['note'] or ''}"
    return [status_line, f"Release {current_id} is live."] if current_id else [status_line]


def select_release_runs(runs: Sequence[Summary]) -> list[Summary]:
    """Return the runs that built a new release, sorted by the date of their data."""
    release_runs = [run for run in runs if run["metrics"] and run["release"] == f"releases/{run['run_id']}"]
    return sorted(release_runs, key=lambda run: run["date"])


def build_trend_charts(runs: Sequence[Summary]) -> Iterator[Block | None]:
    from recpipe.report.charts import draw_line_chart  # an unchanged rerun draws nothing, and so imports no pygal

    def draw_trend(
        title: str, y_label: str, series: Mapping[str, Sequence[float | None]], caption: str = ""
    ) -> Block | None:
        points = {name: list(enumerate(values)) for name, values in series.items()}
        dates = [run["date"] for run in runs]
        return draw_line_chart(title, points, "runs, by the date of their data", y_label, caption, dates, True)

    for metric in runs[-1]["metrics"] if runs else ():
        series = {"model": [run["metrics"].get(metric) for run in runs]}
        # The strongest baseline's name varies between runs.
        series["strongest baseline"] = [run["baselines"].get(run["baseline"], {}).get(metric) for run in runs]
        for name in (name for name in runs[-1]["baselines"] if name != runs[-1]["baseline"]):
            series[f"baseline: {name}"] = [run["baselines"].get(name, {}).get(metric) for run in runs]
        yield draw_trend(f"{metric} on test", metric, series)
    for metric in dict.fromkeys(metric for run in runs for metric in run["live"]["metrics"]):
        keys_by_label = {"on later events": "metrics", "on its test events": "expected"}
        series = {label: [run["live"][key].get(metric) for run in runs] for label, key in keys_by_label.items()}
        caption = "Each run scores the previous release on the events that arrived after that release was built."
        yield draw_trend(f"Live {metric}", metric, series, caption)
    yield draw_trend("Time in stages", "seconds", {"seconds": [run["seconds"] for run in runs]})


def build_run_tables(runs: Sequence[Summary]) -> Iterator[Block]:
    rows = [
        (
            Link(run["run_id"], run["report"]) if run["report"] else run["run_id"],
            run["started"],
            Badge("live", "good") if run["current"] else get_status_badge(run["status"]),
            format_model(run),
            run["tags"],
            settings,
            format_main_metric(run),
            f"{run['seconds']:.1f} s",
            truncate_text(run["note"] or "", _MAX_NOTE_LENGTH),
        )
        for run, settings in zip(runs, list_distinguishing_settings(runs), strict=True)
    ][::-1]
    header = ["Run", "Started (UTC)", "Status", "Model", "Tags", "Settings", "On test", "Time", "Needs attention"]
    yield Table("Newest first", header, rows[:_EXPANDED_ROW_COUNT], wide=True)
    if earlier_rows := rows[_EXPANDED_ROW_COUNT:]:
        yield Table(f"{len(earlier_rows):,} earlier runs", header, earlier_rows, collapsed=True)
