"""Select the edge weighting for any model, by validating each option with a cheap proxy model."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from recpipe.base.settings import Task
from recpipe.core.graph import Graph
from recpipe.evaluation.validation import Validation
from recpipe.models.registry import MODELS, PROXIES
from recpipe.search.model_search import compute_relative_gain
from recpipe.training.context import FitContext

VALIDATION_USER_COUNT = 2000
MAX_EDGE_COUNT = 1_500_000  # each user's list costs a pass over all edges, so a larger graph is subsampled
_HALF_LIVES = [15 * 2.0**step for step in range(10, -10, -1)]
_MIN_HALF_LIFE_FRACTION = 1 / 24  # of the log's time span; a shorter half-life discards nearly all events


class Weighting(NamedTuple):
    weighting: str
    half_life_days: float | str


def list_half_lives(span_days: float) -> list[float]:
    """Return the candidate half-lives, in days, for a log of `span_days`, longest first."""
    return [days for days in _HALF_LIVES if span_days * _MIN_HALF_LIFE_FRACTION <= days <= span_days]


class WeightingSearch:
    def __init__(self, build_graph: Callable[[Weighting], Graph], validation: Validation, task: Task) -> None:
        self.build_graph, self.validation, self.task = build_graph, validation, task
        self.users = validation.sample_users(VALIDATION_USER_COUNT)
        pair_count = (
            validation.holdout.truth.row_counts[self.users].sum() if task == "ranking" else len(validation.ratings)
        )
        # RMSE varies far less than NDCG.
        self.relative_noise = max(int(pair_count), 1) ** -0.5 * (2 if task == "ranking" else 0.1)
        self.metric_by_option: dict[Weighting, float] = {}

    def select_simplest_option(self, options: list[Weighting]) -> Weighting:
        """Return the first of `options` that no other improves on by more than `relative_noise`."""
        if len(options) == 1:
            return options[0]
        values = [self._evaluate_option(option) for option in options]
        return next(
            option
            for option, value in zip(options, values, strict=True)
            if all(compute_relative_gain(other, value, self.task) <= self.relative_noise for other in values)
        )

    def _evaluate_option(self, option: Weighting) -> float:
        if option not in self.metric_by_option:
            settings, dataset = PROXIES[self.task], replace(self.validation.dataset, graph=self.build_graph(option))
            validation = replace(self.validation, dataset=dataset)  # its queries hold the reweighted histories
            proxy_model = MODELS[settings.name].import_implementation()
            scorer = proxy_model.fit_model(settings, dataset, FitContext(self.task, validation)).scorer
            self.metric_by_option[option] = (
                validation.compute_ndcg(scorer, self.users)
                if self.task == "ranking"
                else validation.compute_rmse(scorer)
            )
        return self.metric_by_option[option]
