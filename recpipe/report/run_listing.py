"""Finds a workspace's runs by name, and summarises each for listings."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from recpipe.base.errors import UsageError
from recpipe.config.presets import PRESETS
from recpipe.report.redaction import redact_record
from recpipe.report.run_artifacts import RunArtifacts
from recpipe.report.run_settings import find_preset, flatten_settings, format_assignments, get_changed_settings
from recpipe.report.run_summary import get_headline_metrics, get_model_label, list_attention_items
from recpipe.report.text import truncate_text
from recpipe.store import hashing
from recpipe.store.pages import get_record_versions, read_summaries, write_summaries
from recpipe.store.runs.records import RunRecord, list_run_ids, load_run
from recpipe.store.workspace import Workspace

Summary = dict[str, Any]

_MAX_SUGGESTED_IDS = 10
_MAX_ASSIGNMENT_LENGTH = 60


def find_run(workspace: Workspace, name: str) -> RunRecord:
    """`name` is a run id, a unique prefix or suffix of one, `latest`, `previous` or `current`."""
    run_ids, current_location = _require_run_ids(workspace), workspace.get_current_location()
    aliases = {
        "latest": run_ids[-1:],
        "previous": run_ids[-2:-1],
        "current": [run_id for run_id in run_ids if current_location == f"releases/{run_id}"],
    }
    matches = aliases.get(name, [run_id for run_id in run_ids if run_id.startswith(name) or run_id.endswith(name)])
    if len(matches) != 1:
        problem, candidates = (f"{len(matches)} runs match", matches) if matches else ("There is no run", run_ids)
        omitted_count = len(candidates) - _MAX_SUGGESTED_IDS
        suffix = f" and {omitted_count} more (see `recpipe runs --all`)" if omitted_count > 0 else ""
        raise UsageError(f"{problem} {name!r}. Choose from {', '.join(candidates[::-1][:_MAX_SUGGESTED_IDS])}{suffix}.")
    if record := load_run(workspace, matches[0]):
        return record
    raise UsageError(f"The record of run {matches[0]} is missing or damaged. See `recpipe runs` for the others.")


def load_run_summaries(workspace: Workspace, update_cache: bool = False) -> list[Summary]:
    """Oldest first. Summaries are cached, because reading a year's records would double an unchanged run's time."""
    cached_summaries, record_versions, summaries = read_summaries(workspace), get_record_versions(workspace), {}
    for run_id in _require_run_ids(workspace):
        cache_key = f"{run_id} {record_versions.get(run_id)} {hashing.hash_source()}"
        if cache_key in cached_summaries:
            summaries[cache_key] = cached_summaries[cache_key]
        elif record := load_run(workspace, run_id):
            summaries[cache_key] = _build_summary(RunArtifacts(workspace, redact_record(record)))
    if update_cache:
        write_summaries(workspace, summaries)
    current_id = workspace.history.get_current()
    return [summary | {"current": summary["run_id"] == current_id} for summary in summaries.values()]


def list_distinguishing_settings(runs: Sequence[Summary]) -> list[list[str]]:
    """Return each run's non-default settings without those that its method implies or that all runs share."""
    shared = set.intersection(*(set(run["settings"]) for run in runs)) if len(runs) > 1 else set()
    omitted_by_method = {
        name: shared.union(format_assignments(flatten_settings(preset.sections))) for name, preset in PRESETS.items()
    }
    return [
        [
            truncate_text(entry, _MAX_ASSIGNMENT_LENGTH)
            for entry in run["settings"]
            if entry not in omitted_by_method.get(run["method"], shared)
        ]
        for run in runs
    ]


def format_model(run: Summary) -> str | None:
    return f"{run['model']} ({run['method']})" if run["method"] else run["model"]


def format_main_metric(run: Summary) -> str | None:
    return next((f"{name} {value:.4f}" for name, value in run["metrics"].items()), None)


def format_start_time(record: RunRecord) -> str:
    try:
        return f"{datetime.strptime(record.run_id[:15], '%Y%m%d-%H%M%S'):%Y-%m-%d %H:%M}"
    except ValueError:  # a flow's caller may choose any run id
        return ""


def _require_run_ids(workspace: Workspace) -> list[str]:
    if not (run_ids := list_run_ids(workspace)):
        raise UsageError(f"{workspace.root} has no runs. Run `recpipe run`, or check --workspace.")
    return run_ids


def _build_summary(run: RunArtifacts) -> Summary:
    record = run.record
    metric_names = get_headline_metrics(record)

    def select_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
        return {name: metrics[name] for name in metric_names if name in metrics}

    first_attention_item = next((text for _, text in list_attention_items(record)), None)
    return {
        "run_id": record.run_id,
        "started": format_start_time(record),
        "date": (record.as_of or format_start_time(record))[:10],
        "status": record.status,
        "model": get_model_label(record),
        "method": "galore" if run.is_augmented else find_preset(record),  # `auto` may select GALORE for any model
        "tags": record.tags,
        "settings": format_assignments(get_changed_settings(record)),
        "release": record.release,
        "report": record.report,
        "metrics": select_metrics(record.metrics),
        "baselines": {name: select_metrics(metrics) for name, metrics in record.baselines.items()},
        "baseline": record.choices.get("baseline"),
        "live": {key: select_metrics(record.live.get(key, {})) for key in ("metrics", "expected")},
        "seconds": round(sum(step.seconds for step in record.stages), 1),
        "note": record.error if record.status == "failed" else first_attention_item,
    }
