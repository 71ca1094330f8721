"""A run's outcome, warnings and headline metrics, from its record alone. Shared by the report and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recpipe.base.display import select_headline_k
from recpipe.report.blocks import Badge, Table, Tone
from recpipe.report.text import format_interval
from recpipe.store.runs.records import CheckResult, RunRecord

_RATING_METRICS = {
    "rmse": "Root mean squared error of predicted ratings; lower is better",
    "mae": "Mean absolute error of predicted ratings; lower is better",
    "auc": "Chance that a high rating is predicted above a low one",
    "f1": "Balance of precision and recall in identifying high ratings",
}
_LIST_METRICS = {
    "recall@{k}": "Share of a user's held-out items that their top {k} finds",
    "ndcg@{k}": "Like recall, with more credit near the top",
    "tail_recall@{k}": "Recall among the less popular four fifths of the items",
    "coverage@{k}": "Share of the items that are in anyone's top {k}",
    "tail_share@{k}": "Share of list entries that are tail items",
    "recall_ceiling": "Share of held-out items among the candidates: the most that reranking could find",
    "sampled_hit_rate@{k}": "Sampled: against a few random items only, so not comparable with the rows above",
}
_TONES: dict[str, Tone] = {"published": "good", "held": "warn", "failed": "bad"}


@dataclass(frozen=True)
class RunSummary:
    title: str
    reason: str


def get_status_badge(status: str) -> Badge:
    return Badge(status, _TONES.get(status, "neutral"))


def summarise_run(record: RunRecord) -> RunSummary:
    last_stage = record.stages[-1].name if record.stages else None
    progress_text = f"The last stage that ran was {last_stage}." if last_stage else "No stage finished."
    release_text = f"Release {record.previous} stayed live." if record.previous else "No release was live."
    match record.status:
        case "published" if record.release != f"releases/{record.run_id}" and record.release:
            name = record.release.rsplit("/", 1)[-1]
            return RunSummary(
                "Published: nothing changed", f"The lists equal those of release {name}, which stays live."
            )
        case "published":
            return RunSummary(
                "Published",
                f"New lists from {get_model_label(record)} went live. {_describe_gate_outcome(record)} "
                f"{describe_gain(record)}",
            )
        case "unpublished":
            return RunSummary(
                "Built, not published", f"The release is ready, but this run did not publish it. {release_text}"
            )
        case "held":
            failed = ", ".join(result.check for result in record.findings if result.is_blocking)
            advice = f"If the change is real, publish them with: recpipe releases promote {record.run_id}"
            return RunSummary(
                "Held: not published", f"The new lists failed the release gate: {failed}. {release_text}\n{advice}"
            )
        case "stopped":
            return RunSummary(
                f"Stopped after {last_stage}", "The run stopped at the stage given by --until, so it built no release."
            )
        case "failed":
            return RunSummary("Failed", f"{record.error}\n{progress_text} {release_text}")
    return RunSummary("Running", progress_text)


def get_model_label(record: RunRecord) -> str | None:
    return record.model or record.settings.get("model", {}).get("name")


def list_attention_items(record: RunRecord) -> list[tuple[Badge, str]]:
    """Return failed checks, blocking ones first, then warnings. A detail that is in `record.error` is omitted."""
    failed_results = sorted(
        (result for result in record.findings if not result.passed), key=lambda result: not result.is_blocking
    )
    items = []
    for result in failed_results:
        is_in_error = record.status == "failed" and result.detail in (record.error or "")
        detail = result.detail if result.detail and not is_in_error else f"{result.observed}; allowed: {result.allowed}"
        items.append((_get_check_badge(result), f"{result.check}: {detail}"))
    listed_texts = {text for _, text in items}
    return items + [(Badge("warning", "warn"), warning) for warning in record.warnings if warning not in listed_texts]


def build_checks_table(title: str, check_results: Sequence[CheckResult], caption: str) -> Table | None:
    """Failed checks come first. Return None if there are no checks."""
    rows = [
        (result.check, _get_check_badge(result), result.observed, result.allowed)
        for result in sorted(check_results, key=lambda result: result.passed)
    ]
    return Table(title, ["Check", "Result", "Observed", "Allowed"], rows, caption, wide=True) if rows else None


def get_headline_k(record: RunRecord) -> int:
    """Return the list length nearest to 20 among those at which the record has a recall."""
    return select_headline_k(record.metrics, record.settings["evaluate"]["k"])


def get_headline_metrics(record: RunRecord) -> dict[str, str]:
    """Return a description of each headline metric that the record has, by name."""
    if not record.metrics:
        return {}
    k = get_headline_k(record)
    meanings = _RATING_METRICS | {name.format(k=k): meaning.format(k=k) for name, meaning in _LIST_METRICS.items()}
    return {name: meaning for name, meaning in meanings.items() if name in record.metrics}


def build_headline_rows(record: RunRecord) -> list[list[Any]]:
    """Return `[metric, value, interval, *baseline_values]` for each headline metric."""
    return [
        [name, record.metrics[name], format_interval(record.intervals.get(name))]
        + [baseline.get(name) for baseline in record.baselines.values()]
        for name in get_headline_metrics(record)
    ]


def build_search_rows(record: RunRecord) -> tuple[list[str], list[tuple[Any, ...]]]:
    rows = [
        (candidate["candidate"], candidate["validation"], f"{candidate['seconds'] or 0:.1f} s", candidate["outcome"])
        for candidate in record.search["tried"]
    ]
    return ["Candidate", f"{record.search['metric']} on valid", "Time", "Outcome"], rows


def _describe_gate_outcome(record: RunRecord) -> str:
    checks = [result for result in record.findings if result.stage == "export"]
    passed_count = sum(result.passed for result in checks)
    if not checks:
        return "No release gate was applied."
    if passed_count == len(checks):
        return "They passed every check of the release gate."
    first_release_text = "" if record.previous else " A workspace's first release is published regardless."
    return f"They passed {passed_count} of the release gate's {len(checks)} checks.{first_release_text}"


def describe_gain(record: RunRecord) -> str:
    """Compare the first headline metric with the first baseline that has it, which is the strongest on validation."""
    for metric in list(get_headline_metrics(record))[:1]:
        for name, baseline in record.baselines.items():
            if baseline.get(metric) == 0:
                return f"On test, the baseline, {name}, has a {metric} of 0."
            if metric in baseline:
                ratio = record.metrics[metric] / baseline[metric]
                return f"On test, {metric} is {ratio:.2f} times that of the baseline, {name}."
    return ""


def _get_check_badge(result: CheckResult) -> Badge:
    if result.passed:
        return Badge("passed", "good")
    return Badge("failed", "bad") if result.is_blocking else Badge("accepted" if result.accepted else "warning", "warn")
