"""`auto`: evaluate the candidates within a work budget, and select one model or a blend."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from recpipe.augment.tail import improves_tail
from recpipe.base.errors import TrainingError, UsageError
from recpipe.base.settings import Task
from recpipe.models.auto.settings import AutoSettings, Candidate
from recpipe.models.blend.settings import BlendSettings
from recpipe.models.popular.settings import BaselineVariant
from recpipe.models.registry import STRONGEST_BASELINES
from recpipe.search.resource_limits import ResourceLimits
from recpipe.training.costs import Cost, GraphSize
from recpipe.training.settings import ModelSettings

# Work budget per effort: (multiple of the first candidate's work, minimum).
_BUDGETS = {"quick": (1.5, 20.0), "normal": (3.4, 95.0), "thorough": (12.0, 600.0)}
_LARGE_WORK = 100.0  # above this work for the first candidate, the rest of the budget grows as its square root
# Maximum relative gap to the best model: (for a proxy model's dependants to be evaluated, for a blend member).
_MAX_GAPS: dict[Task, tuple[float, float]] = {"ranking": (0.15, 0.3), "rating": (0.02, 0.08)}
_EXPLORATION_FRACTION = 0.1  # a model family that costs at most this fraction of the budget may exceed it
MIN_VALIDATION_PAIRS = 200  # with fewer validation pairs, differences between models are noise
_MIN_CANDIDATE_COUNT = 2
_RMSE_NOISE_RATIO = 0.1  # the relative noise of RMSE over that of NDCG


class ValidationMetrics(NamedTuple):
    """A model's metrics on validation. The field names are keys of the stored artifact metadata."""

    metric: str
    value: float
    tail_recall: float
    pairs: int
    selected_hyperparameters: dict[str, Any]
    tail_share: float = 0.0
    coverage: float = 0.0

    @property
    def noise(self) -> float:
        return float(max(self.pairs, 1) ** -0.5)


class CandidateEvaluator(Protocol):
    def __call__(self, model: ModelSettings, is_augmented: bool = False, /) -> ValidationMetrics:
        """Fit `model`, with GALORE if `is_augmented`, and return its validation metrics."""

    def select_hyperparameters(self, model: ModelSettings) -> dict[str, Any]:
        """Fit `model` without evaluating it, and return its selected hyperparameters."""


class CandidateResult(NamedTuple):
    model: ModelSettings
    metrics: ValidationMetrics
    cost: Cost
    is_augmented: bool = False


@dataclass
class ModelSearch:
    settings: AutoSettings
    task: Task
    size: GraphSize
    evaluator: CandidateEvaluator
    limits: ResourceLimits
    is_chronological: bool = False  # whether each user's validation events are later than their train events
    report_rows: list[dict[str, Any]] = field(default_factory=list)  # one report row per candidate
    results: list[CandidateResult] = field(default_factory=list)
    _spent_work: float = 0.0

    def select_single_model(self, is_eligible: Callable[[ModelSettings], bool] = lambda model: True) -> CandidateResult:
        """Evaluate the candidates and return the best. Stops early if `_MIN_CANDIDATE_COUNT` models all have no hit."""
        for candidate in self._list_candidates():
            if self.has_no_hits and len(self.results) >= _MIN_CANDIDATE_COUNT:
                break
            is_redundant = any(entry.model.name == candidate.superseded_by for entry in self.results)
            if not is_eligible(candidate.variants[0]) or is_redundant:
                continue
            form, skip_reason = self._select_form(candidate)
            if form is None:
                self._append_report_row(describe_model(candidate.variants[0]), None, 0.0, f"not tried: {skip_reason}")
                continue
            cost = form.estimate_cost(self.size, self.task)
            self._spent_work += cost.trial
            try:
                self.results.append(self._evaluate_model(form, cost))
            except TrainingError:
                self._append_report_row(describe_model(form), None, 0.0, "dropped: it diverged")
        if not self._spent_work:
            raise self._build_limit_error()
        if not self.results:
            raise TrainingError("Every model that auto tried diverged. Check the log's ratings and weights.")
        for entry in self.results:
            if self.task == "ranking" and not entry.metrics.value:
                self._set_outcome(entry, "dropped: no hit on validation")
            elif entry not in self._list_competitive_results():
                self._set_outcome(entry, f"dropped: {self._compute_gap(entry):.0%} behind")
        return self._get_best_result()

    @property
    def has_no_hits(self) -> bool:
        """Whether no candidate's lists hold any validation positive."""
        return self.task == "ranking" and not any(entry.metrics.value for entry in self.results)

    def apply_baseline(self, winner: CandidateResult, evaluator: CandidateEvaluator) -> CandidateResult:
        """Return the baseline, as measured by `evaluator`, if it replaces `winner`; otherwise return `winner`."""
        model = STRONGEST_BASELINES[self.task]
        started, metrics = time.perf_counter(), evaluator(model)
        outcome = (
            "beaten"
            if compute_relative_gain(winner.metrics.value, metrics.value, self.task) > 0
            else "not clearly better"
        )
        self._append_report_row(describe_model(model), metrics.value, time.perf_counter() - started, outcome)
        if loses_to_baseline(winner.metrics, metrics, self.task):
            return CandidateResult(model, metrics, model.estimate_cost(self.size, self.task))
        return winner

    def select_blend(self, best: CandidateResult) -> CandidateResult:
        """Return a blend of graph models, which has lower variance, unless `best` is better by more than the noise.

        A model of events already combines several generators, so it is never a member, and needs no such margin.
        """
        members = [entry for entry in self._list_competitive_results() if not entry.model.uses_events]
        if self.has_no_hits or not members:
            return best
        hyperparameters = self.evaluator.select_hyperparameters(
            BlendSettings(name="blend", members=[entry.model for entry in members])
        )
        weighted_members = [
            (entry, weight) for entry, weight in zip(members, hyperparameters["weights"], strict=True) if weight
        ]
        if len(weighted_members) == 1 and not hyperparameters["trend"]:
            return best
        blend_fields = {
            "members": [entry.model for entry, _ in weighted_members],
            "weights": [weight for _, weight in weighted_members],
        }
        model = BlendSettings(
            name="blend", **blend_fields, popularity=hyperparameters["popularity"], trend=hyperparameters["trend"]
        )
        blend = self._evaluate_model(model, Cost(0.0, sum(entry.cost.serving for entry, _ in weighted_members), 0.0))
        required_gain = 0.0 if best.model.uses_events else best.metrics.noise
        return best if self._compute_gain(best, blend) > required_gain else blend

    def select_galore(self, winner: CandidateResult, max_accuracy_loss: float) -> CandidateResult:
        """Return the best augmentable model with GALORE if it improves on the tail of `winner`; else `winner`.

        Its relative loss of accuracy must be within `max_accuracy_loss`.
        """
        augmentable = [entry for entry in self.results if entry.model.augmentable]
        if self.task != "ranking" or not augmentable or self.has_no_hits or winner.metrics.pairs < MIN_VALIDATION_PAIRS:
            return winner
        base = min(augmentable, key=self._compute_gap)
        if (gap := self._compute_gain(winner, base)) > 2 * max_accuracy_loss:
            skip_reason = f"{describe_model(base.model)} is {gap:.0%} behind already"
        elif self._spent_work + base.cost.work + base.cost.serving > self.budget:
            skip_reason = "exceeds the work budget"
        else:
            augmented = self._evaluate_model(base.model, base.cost, is_augmented=True)
            is_tail_improved = augmented.metrics.selected_hyperparameters["augmented"] and improves_tail(
                augmented.metrics, winner.metrics
            )
            loss = max(self._compute_gain(winner, augmented), self._compute_gap(augmented))
            # GALORE was not requested, so the loss plus the noise must be within `max_accuracy_loss`.
            if is_tail_improved and loss + winner.metrics.noise <= max_accuracy_loss:
                return augmented
            self._set_outcome(
                augmented,
                "may lose more than augment.allowance" if is_tail_improved else "the tail metrics did not improve",
            )
            return winner
        self._append_report_row(describe_model(base.model, is_augmented=True), None, 0.0, f"not tried: {skip_reason}")
        return winner

    def explain_selection(self, winner: CandidateResult) -> str:
        """Mark `winner` as chosen in the report rows, and return the reason for its selection."""
        self._set_outcome(winner, "chosen")
        if isinstance(winner.model, BlendSettings) and winner.model.weights != "auto":
            weights = zip(winner.model.members, winner.model.weights, strict=True)
            for member, weight in weights:
                self._set_outcome(winner._replace(model=member), f"in the blend, with weight {weight:.2f}")
        metric, best = winner.metrics.metric, self._get_best_result()
        if winner.model == STRONGEST_BASELINES[self.task]:
            name = (
                BaselineVariant.from_hyperparameters(winner.metrics.selected_hyperparameters).name
                if self.task == "ranking"
                else winner.model.name
            )
            if self.has_no_hits:
                return f"no model had a hit on validation, so the search ended and `{name}` is served"
            return f"`{name}` has a clearly better validation {metric} than the search's best model"
        if winner.metrics.pairs < MIN_VALIDATION_PAIRS:
            return "validation has too few pairs to compare models, so this choice is conservative"
        if winner.is_augmented:
            return f"it has higher tail recall, and its validation {metric} is within augment.allowance of the best"
        if winner is best:
            return f"it has the best validation {metric}"
        if (gain := self._compute_gain(winner, best)) > 0:
            best_name = describe_model(best.model)
            return f"its validation {metric} is {gain:.1%} better than the best single model's, {best_name}"
        return (
            f"its validation {metric} is within the noise of that of {describe_model(best.model)}, "
            "and a blend has lower variance"
        )

    @property
    def budget(self) -> float:
        multiple, min_budget = _BUDGETS[self.settings.effort]
        first_work = self._first_candidate.estimate_cost(self.size, self.task).work
        extra_work = (multiple - 1) * min(first_work, (first_work * _LARGE_WORK) ** 0.5)
        return min(max(first_work + extra_work, min_budget), self.limits.work)

    def estimate_cost(self) -> Cost:
        """Return the cost of spending the whole budget. Raises `UsageError` if no candidate is within the limits."""
        for candidate in self._list_candidates():
            for form in candidate.variants:
                if not self.limits.find_limit_violation(form, self.size, self.task):
                    return Cost(self.budget, 0.0, form.estimate_cost(self.size, self.task).memory)
        raise self._build_limit_error()

    def _list_candidates(self) -> list[Candidate]:
        """A model of events predicts later events, which only a chronological split can validate."""
        candidates = self.settings.list_candidates(self.task)
        return [entry for entry in candidates if self.is_chronological or not entry.variants[0].uses_events]

    def _build_limit_error(self) -> UsageError:
        violation = self.limits.find_limit_violation(self._first_candidate, self.size, self.task)
        reason = f"{self._first_candidate.name} is its first candidate, but {violation}"
        return self.limits.build_limit_error(self.settings.name, reason, self.size, self.task)

    @property
    def _first_candidate(self) -> ModelSettings:
        return self.settings.list_candidates(self.task)[0].variants[0]

    def _compute_gain(self, result: CandidateResult, reference: CandidateResult) -> float:
        return compute_relative_gain(result.metrics.value, reference.metrics.value, self.task)

    def _select_form(self, candidate: Candidate) -> tuple[ModelSettings | None, str]:
        """Return the form of `candidate` to evaluate, or None and the reason for skipping it.

        The first candidate within the resource limits is always evaluated.
        """
        violations = [self.limits.find_limit_violation(form, self.size, self.task) for form in candidate.variants]
        if not (
            forms := [form for form, violation in zip(candidate.variants, violations, strict=True) if not violation]
        ):
            return None, str(violations[-1])
        if not self.results:
            return forms[0], ""
        is_optional = len(self.results) >= _MIN_CANDIDATE_COUNT or forms[0].uses_events
        if self.results[0].metrics.pairs < MIN_VALIDATION_PAIRS and is_optional:
            return None, "too few validation pairs to compare models"
        proxy = next((entry for entry in self.results if entry.model.name == candidate.proxy_model), None)
        if proxy and self._compute_gap(proxy) > _MAX_GAPS[self.task][0]:
            return None, f"its proxy model {proxy.model.name} is {self._compute_gap(proxy):.0%} behind"
        remaining_work = (
            self.budget - self._spent_work - sum(entry.cost.serving for entry in self._list_competitive_results())
        )
        for form in forms:
            cost = form.estimate_cost(self.size, self.task)
            # The cheapest form of a model family is evaluated even if the remaining budget is slightly too small.
            is_exploratory = (
                not candidate.proxy_model
                and form is candidate.variants[-1]
                and cost.work <= _EXPLORATION_FRACTION * self.budget
            )
            if (cost.work <= remaining_work or is_exploratory) and cost.memory <= self.settings.memory_gb * 1e9:
                return form, ""
        is_affordable = cost.work <= remaining_work or is_exploratory
        return None, "too large for model.memory_gb" if is_affordable else "exceeds the work budget"

    def _evaluate_model(self, model: ModelSettings, cost: Cost, is_augmented: bool = False) -> CandidateResult:
        started = time.perf_counter()
        entry = CandidateResult(model, self.evaluator(model, is_augmented), cost, is_augmented)
        self._append_report_row(
            describe_model(model, is_augmented), entry.metrics.value, time.perf_counter() - started, "beaten"
        )
        return entry

    def _get_best_result(self) -> CandidateResult:
        return (max if self.task == "ranking" else min)(self.results, key=lambda entry: entry.metrics.value)

    def _compute_gap(self, entry: CandidateResult) -> float:
        return self._compute_gain(self._get_best_result(), entry)

    def _list_competitive_results(self) -> list[CandidateResult]:
        return [
            entry
            for entry in self.results
            if self._compute_gap(entry) <= max(_MAX_GAPS[self.task][1], 3 * entry.metrics.noise)
        ]

    def _append_report_row(self, candidate: str, value: float | None, seconds: float, outcome: str) -> None:
        row = {"candidate": candidate, "validation": value, "seconds": round(seconds, 1), "outcome": outcome}
        self.report_rows.append(row)

    def _set_outcome(self, entry: CandidateResult, outcome: str) -> None:
        label = describe_model(entry.model, entry.is_augmented)
        next(row for row in self.report_rows if row["candidate"] == label)["outcome"] = outcome


def compute_relative_gain(value: float, reference: float, task: Task) -> float:
    """Return the relative improvement of `value` over `reference`; negative if it is worse."""
    return (value - reference if task == "ranking" else reference - value) / max(value, reference, 1e-12)


def loses_to_baseline(model: ValidationMetrics, baseline: ValidationMetrics, task: Task) -> bool:
    """Return whether `model` has no hit on validation, or is worse than `baseline` by more than the noise."""
    if task == "rating":
        return compute_relative_gain(baseline.value, model.value, task) > _RMSE_NOISE_RATIO * model.noise
    return not model.value or compute_relative_gain(baseline.value, model.value, task) > model.noise


def describe_model(model: ModelSettings, is_augmented: bool = False) -> str:
    """Return the model's name and its non-default settings."""
    if model in STRONGEST_BASELINES.values():
        return "the baseline"
    if isinstance(model, BlendSettings):
        parts = [member.name for member in model.members] + ["recent popularity"] * bool(model.trend)
        return f"blend of {', '.join(parts)}"
    changed = model.model_dump(exclude_defaults=True, exclude={"name"})
    details = ", ".join(f"{key} {value}" for key, value in changed.items())
    return model.name + (f" ({details})" if details else "") + " with GALORE" * is_augmented
