"""Decide whether a scheduled run can reuse the previous search's selection."""

from collections.abc import Mapping
from typing import Any

from recpipe.base.settings import Task
from recpipe.config.settings import Settings
from recpipe.search.model_search import compute_relative_gain

# Relative to the search; above normal run-to-run variation.
_MAX_RELATIVE_DROP: dict[Task, float] = {"ranking": 0.2, "rating": 0.05}

# Settings that cannot change a search's outcome. Any other, including one added later, invalidates the last choice.
_IRRELEVANT_SETTINGS: dict[str, Any] = {
    "input": {"interactions", "items", "item_columns", "max_gib"},
    "validation": {"max_rejected_share", "expectations", "checks"},
    "model": {"search_every"},
    **dict.fromkeys(("task", "cluster", "evaluate", "gate", "export", "retention", "worker"), True),
}


def get_search_settings(settings: Settings, task: Task) -> dict[str, Any]:
    """Return the settings that a search for `task` depends on, as JSON values."""
    excluded = _IRRELEVANT_SETTINGS | ({"impute": True} if task == "ranking" else {})
    return settings.model_dump(mode="json", exclude=excluded) | {
        "task": task,
        "exclude_seen": settings.export.exclude_seen,
        "pool": settings.worker.pool,  # selects the machine that `limits` apply to
    }


def find_search_reason(
    last_search: Mapping[str, Any], settings_hash: str, search_every: int, last_run_failed_gate: bool
) -> str | None:
    """Return why a new search is required, or None.

    `last_search` is the current release's search record, and `settings_hash` a hash of the settings and the code.
    """
    if "chosen" not in last_search:
        return "no earlier release has a choice to reuse"
    if last_search["asked"] != settings_hash:
        return "the settings or recpipe itself have changed"
    if last_search.get("no_hits"):
        return "no model had a hit on validation in the last search"
    if last_search["reused"] + 1 >= search_every:
        return "the last search is model.search_every runs old"
    return "the last run failed a gate check" if last_run_failed_gate else None


def has_dropped(last_search: Mapping[str, Any], current_value: float, task: Task) -> bool:
    """Return whether the validation metric `current_value` is worse than the search's by more than the tolerance."""
    return compute_relative_gain(last_search["validation"], current_value, task) > _MAX_RELATIVE_DROP[task]
