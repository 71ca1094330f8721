"""The gate's checks. docs/reference/checks.md states each rule.

The current release was refitted on the candidate's test rows, so the two are never compared on them. Each is compared
with its own baseline, and those gains with each other.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import hypot
from statistics import median, median_low
from typing import Any

from recpipe.config.gate import GateSettings
from recpipe.evaluation.baseline_gain import BaselineGain
from recpipe.models.registry import BASELINES
from recpipe.release.gate.live import LiveMetrics
from recpipe.release.gate.recall_margin import MIN_USERS
from recpipe.release.gate.refit import RefitOverlap
from recpipe.schemas.stage_results import StoredFields, stored_as
from recpipe.store.runs.records import CheckResult

_WINDOW_SIZE = 7  # releases, or periods, over which an expected value is taken
_NEGLIGIBLE_GAIN = 0.01  # relative to the baseline's metric
# The live margin over the test margin, before any has been measured. A split per user lets a model see the future.
_PRIOR_RETAINED_RATIO = {"time": 1.0, "random": 1 / 3, "leave-last-out": 1 / 3}
_MAX_RETAINED_RATIO = 2  # a release is fitted on newer events than the evaluated model, so it may do better
_MAX_LIVE_RMSE_RATIO = 1.3  # relative to the test RMSE


def _decode_baseline_gain(values: Sequence[Any]) -> BaselineGain | None:
    """Ignore trailing values that a later version added. Return None if a required value is missing."""
    required_count = len(BaselineGain._fields) - len(BaselineGain._field_defaults)
    return BaselineGain(*values[: len(BaselineGain._fields)]) if len(values) >= required_count else None


@dataclass(frozen=True, kw_only=True)
class GateMetrics(StoredFields):
    """The measurements that a release stores for its own gate and for those of later releases."""

    task: str | None = None
    split_method: str = field(default="random", metadata=stored_as("split"))
    exclude_seen: bool = True
    target_event_types: list[str] | None = None  # None if every positive event is a target
    baseline_gain: BaselineGain | None = field(default=None, metadata=stored_as("lift", _decode_baseline_gain))
    # On the test rows, by list length and control.
    recall_margins: dict[str, dict[str, float]] = field(default_factory=dict, metadata=stored_as("signal"))
    score_swap_overlap: float | None = field(default=None, metadata=stored_as("alike"))  # None if not personalised
    # By control: the previous release's margin on the new events, divided by its margin on its test rows.
    retained_margin_ratios: dict[str, float] = field(default_factory=dict, metadata=stored_as("lasted"))
    failed_checks: list[str] = field(default_factory=list, metadata=stored_as("failed"))

    @property
    def comparison_key(self) -> tuple[object, ...]:
        """Metrics are comparable only between releases with equal keys."""
        metric = self.baseline_gain and self.baseline_gain.metric
        return self.task, self.split_method, self.exclude_seen, self.target_event_types, metric

    def has_comparable_gain(self, other: GateMetrics) -> bool:
        """A gain without `baseline_name` is over a fixed, weaker baseline, so it compares only with another such."""
        if not (self.baseline_gain and other.baseline_gain and self.comparison_key == other.comparison_key):
            return False
        return (self.baseline_gain.baseline_name is None) == (other.baseline_gain.baseline_name is None)


@dataclass(frozen=True)
class ListChanges:
    """How the candidate's lists differ from the current release's, and from those that were evaluated."""

    lost_users: float | None = None
    churn: float | None = None
    refit: RefitOverlap | None = None


def run_gate_checks(
    candidate: GateMetrics,
    earlier: Sequence[GateMetrics],
    live: LiveMetrics | None,
    changes: ListChanges,
    settings: GateSettings,
) -> list[CheckResult]:
    """`earlier` starts at the current release. A check whose inputs are missing is omitted."""
    current = earlier[0] if earlier else None
    return [
        *_check_baseline(candidate),
        *_check_lift(candidate, earlier, settings.min_lift),
        *(_check_live(live, earlier, settings.min_live) if live and current else ()),
        *_check_collapse(candidate, current, settings.max_alike),
        *_check_refit(changes.refit, settings.min_refit_overlap),
        *_check_lost_users(changes.lost_users, settings.max_lost_users),
        *_check_churn(changes.churn, candidate, current, settings.max_churn),
    ]


def fail_blocked_checks(release_id: str, damaged_files: Mapping[str, Sequence[str]]) -> list[CheckResult]:
    """Return a failed result for each check in `damaged_files`, which lists the files that it could not read."""
    return [
        _make_check_result(
            check,
            False,
            "not run",
            "an intact current release",
            f"The check could not run: the current release, {release_id}, has missing or damaged files "
            f"({', '.join(file_names)}). Restore them or run `recpipe rollback`, then run again.",
        )
        for check, file_names in damaged_files.items()
    ]


def compute_retained_margin_ratio(live: LiveMetrics, current: GateMetrics) -> dict[str, float]:
    """Return, by control, the current release's median margin on the new events divided by its test margin."""
    return {
        control: max(median(margins[control].value for margins in live.periods.values()), 0) / test_margin
        for control, test_margin in current.recall_margins.get(str(live.k), {}).items()
        if test_margin and live.periods
    }


def _check_baseline(candidate: GateMetrics) -> Iterator[CheckResult]:
    if baseline_gain := candidate.baseline_gain:
        problem = (
            f"On the test rows the model is clearly worse than the baseline ({_get_baseline_name(baseline_gain)}): "
            f"{_format_gain(baseline_gain)}. Check the model's settings."
        )
        threshold = -_NEGLIGIBLE_GAIN * baseline_gain.baseline  # near-identical models differ significantly by any gap
        yield _make_check_result(
            "baseline",
            baseline_gain.high >= threshold,
            _format_gain(baseline_gain),
            f"an interval that reaches {threshold:+.4f}",
            problem,
        )


def _check_lift(candidate: GateMetrics, earlier: Sequence[GateMetrics], min_ratio: float) -> Iterator[CheckResult]:
    comparable = [release for release in earlier if candidate.has_comparable_gain(release)]
    recent_releases = _list_recent_releases(comparable, candidate, "lift")
    recent_gains = [release.baseline_gain for release in recent_releases if release.baseline_gain]
    if not ((actual := candidate.baseline_gain) and recent_gains):
        return
    expected = sorted(recent_gains, key=lambda recent: recent.gain)[(len(recent_gains) - 1) // 2]  # the low median
    # If the baseline's metric has dropped too, the attainable gain is smaller.
    min_ratio *= min(max(actual.baseline / expected.baseline, 0.5), 1) if expected.baseline else 1
    threshold = min_ratio * expected.gain - hypot(actual.high - actual.gain, min_ratio * (expected.gain - expected.low))
    if actual.baseline_name != expected.baseline_name:  # a stronger baseline lowers the gain of an unchanged model
        increase = actual.baseline - expected.baseline
        threshold -= max(-increase if actual.metric == "rmse" else increase, 0)
    is_negligible = expected.gain - actual.gain < _NEGLIGIBLE_GAIN * expected.baseline
    passed = expected.low <= 0 or actual.gain >= threshold or is_negligible
    problem = (
        f"The model has lost more of its lift over the baseline ({_get_baseline_name(actual)}) than gate.min_lift "
        f"allows: {_format_gain(actual)}, where recent releases gained {expected.gain:+.4f}. "
        "Check what changed in the log or the settings."
    )
    allowed = f"at least {threshold:+.4f}; usually {expected.gain:+.4f}"
    yield _make_check_result("lift", passed, _format_gain(actual), allowed, problem)


def _check_live(live: LiveMetrics, earlier: Sequence[GateMetrics], min_ratio: float) -> Iterator[CheckResult]:
    current, advice = earlier[0], "The newest events look corrupt: check the extract."
    summary = live.summary
    if "rmse" in summary["expected"] and "rmse" in summary["metrics"] and summary["users"] >= MIN_USERS:
        rmse, limit = summary["metrics"]["rmse"], _MAX_LIVE_RMSE_RATIO * summary["expected"]["rmse"]
        if summary["intervals"]["rmse"][0] > limit > 0:
            problem = (
                f"The current release has an RMSE of {rmse:.3f} on the new ratings, above the limit of {limit:.3f}."
            )
            yield _make_check_result("live", False, f"rmse {rmse:.3f}", f"at most {limit:.3f}", f"{problem} {advice}")
            return

    period_results = []
    for control, test_margin in current.recall_margins.get(str(live.k), {}).items():
        ratios = [
            release.retained_margin_ratios[control]
            for release in _list_recent_releases(earlier, current, "live")
            if control in release.retained_margin_ratios
        ]
        passing_margins = [
            test_margin * min(median_low([_PRIOR_RETAINED_RATIO[current.split_method], *ratios]), _MAX_RETAINED_RATIO)
        ]
        for age, (period, margins) in zip(range(len(live.periods), 0, -1), live.periods.items(), strict=True):
            expected, margin = median_low(passing_margins[-_WINDOW_SIZE:]), margins[control]
            if passed := not margin.is_lost(expected, min_ratio):
                passing_margins.append(margin.value)  # so that gradual decay does not fail the check
            if age <= _WINDOW_SIZE:
                period_results.append((passed, age, control, period, margin.value, expected))
    if period_results:
        passed, _, control, period, value, expected = min(period_results)
        observed = f"recall@{live.k} {value:+.4f} over {control} items on {period}"
        problem = (
            f"The current release does not predict the new events: {observed}, against an expected {expected:+.4f} "
            f"(gate.min_live is {min_ratio})."
        )
        allowed = f"at least {min_ratio * expected:+.4f}, or within noise of the usual {expected:+.4f}"
        yield _make_check_result("live", passed, observed, allowed, f"{problem} {advice}")


def _check_collapse(candidate: GateMetrics, current: GateMetrics | None, max_overlap: float) -> Iterator[CheckResult]:
    if (overlap := candidate.score_swap_overlap) is not None:
        was_collapsed = bool(current and current.score_swap_overlap and current.score_swap_overlap > max_overlap)
        problem = (
            f"The lists have collapsed: {overlap:.0%} of a user's top items are unchanged by using another user's "
            f"scores, and gate.max_alike is {max_overlap}. Check the training."
        )
        allowed = "any, as the current release is no different" if was_collapsed else f"at most {max_overlap:.0%}"
        yield _make_check_result(
            "collapse", overlap <= max_overlap or was_collapsed, f"{overlap:.0%} alike", allowed, problem
        )


def _check_refit(overlap: RefitOverlap | None, min_overlap: float) -> Iterator[CheckResult]:
    if overlap:
        threshold = min_overlap * overlap.demand_stability * overlap.list_stability
        problem = (
            f"The refit keeps {overlap.share:.1%} of the top entries that were evaluated, below the {threshold:.1%} "
            "that gate.min_refit_overlap requires, so the metrics do not describe the exported lists. Check the "
            "model's and the export settings."
        )
        yield _make_check_result(
            "refit", overlap.share >= threshold, f"{overlap.share:.1%} kept", f"at least {threshold:.1%}", problem
        )


def _check_lost_users(lost_share: float | None, max_share: float) -> Iterator[CheckResult]:
    if lost_share is not None:
        problem = (
            f"{lost_share:.0%} of the current release's users would lose their personalised list, and "
            f"gate.max_lost_users is {max_share}. Check the log and its filters."
        )
        yield _make_check_result(
            "lost_users", lost_share <= max_share, f"{lost_share:.1%} lost", f"at most {max_share:.0%}", problem
        )


def _check_churn(
    churn: float | None, candidate: GateMetrics, current: GateMetrics | None, max_churn: float
) -> Iterator[CheckResult]:
    if churn is None:
        return
    if current and current.target_event_types != candidate.target_event_types:  # the lists have another purpose
        yield _make_check_result("churn", True, f"{churn:.0%} replaced", "any, as the target event types changed", "")
        return
    is_better = False
    if current and (new_gain := candidate.baseline_gain) and (old_gain := current.baseline_gain):
        is_better = (
            new_gain.low > max(old_gain.high, 0)
            if candidate.has_comparable_gain(current)
            else new_gain.low > 0 >= old_gain.low
        )
    problem = (
        f"{churn:.0%} of list entries would change at once, gate.max_churn is {max_churn}, and the model is not "
        "clearly better. Compare the lists."
    )
    allowed = "any, as the model is clearly better" if is_better else f"at most {max_churn:.0%}"
    yield _make_check_result("churn", churn <= max_churn or is_better, f"{churn:.0%} replaced", allowed, problem)


def _list_recent_releases(earlier: Sequence[GateMetrics], reference: GateMetrics, check: str) -> list[GateMetrics]:
    """Return recent releases comparable to `reference`, back to the last that was published despite failing `check`.

    Accepting that failure reset the expected value, so older releases are ignored.
    """
    comparable = [release for release in earlier if release.comparison_key == reference.comparison_key]
    recent_releases = []
    for release in comparable[:_WINDOW_SIZE]:
        recent_releases.append(release)
        if check in release.failed_checks:
            break
    return recent_releases


def _get_baseline_name(baseline_gain: BaselineGain) -> str:
    return baseline_gain.baseline_name or BASELINES["rating" if baseline_gain.metric == "rmse" else "ranking"]


def _format_gain(baseline_gain: BaselineGain) -> str:
    interval = f"{baseline_gain.low:+.4f} to {baseline_gain.high:+.4f}"
    return f"{baseline_gain.metric} gain {baseline_gain.gain:+.4f} ({interval}) on {baseline_gain.baseline:.4f}"


def _make_check_result(check: str, passed: bool, observed: str, allowed: str, problem: str) -> CheckResult:
    return CheckResult("export", check, passed, "fail", observed, allowed, "" if passed else problem)
