"""Settings of `auto`, and the candidates that it searches."""

from typing import Any, ClassVar, NamedTuple

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
)

from recpipe.base.settings import Task
from recpipe.models.registry import parse_model_settings
from recpipe.training.settings import ModelSettings, SearchSettings


class Candidate(NamedTuple):
    variants: tuple[ModelSettings, ...]  # the first within the resource limits is evaluated
    proxy_model: str | None = None  # a cheaper, related model; if it scores poorly, this one is skipped
    superseded_by: str | None = None  # a stronger, related model; if it is evaluated, this one is skipped


def _build_candidate(name: str, *forms: dict[str, Any], **related_models: str | None) -> Candidate:
    return Candidate(tuple(parse_model_settings({"name": name, **form}) for form in forms or ({},)), **related_models)


class AutoSettings(SearchSettings):
    composite: ClassVar[bool] = True
    augmentable: ClassVar[bool] = True  # with GALORE, only augmentable candidates are searched

    memory_gb: PositiveFloat = Field(
        8.0, description="Candidates with a higher memory estimate are skipped, except the first."
    )
    search_every: PositiveInt = Field(
        14, description="Scheduled runs search once per this many runs, and otherwise reuse the last selection."
    )

    def list_candidates(self, task: Task) -> list[Candidate]:
        """Return the candidates in evaluation order. The first sets the scale of the budget."""
        if task == "rating":
            default_candidates = [
                _build_candidate("sage"),
                _build_candidate("item-knn"),
                _build_candidate("gin", proxy_model="sage"),
                _build_candidate("sage", {"dim": 64, "layers": 2}, proxy_model="sage"),
                _build_candidate("gcn", proxy_model="sage"),
            ]
            thorough_candidates = [
                _build_candidate("gat", proxy_model="sage"),
                _build_candidate("user-knn", proxy_model="item-knn"),
            ]
        else:
            low_cost = {"order": 4, "flatness": 8}
            default_candidates = [
                _build_candidate("lightgcn", {}, {"dim": 32}),
                _build_candidate("rerank"),
                _build_candidate("spectral", {}, low_cost, low_cost | {"rank": 128}),
                _build_candidate("item-knn", superseded_by=None if self.effort == "thorough" else "spectral"),
                _build_candidate("als", {"factors": 128}, {"factors": 64}),
                _build_candidate("gde", {}, {"loss": "softmax"}, proxy_model="lightgcn"),
                _build_candidate("ease", {}, {"effort": "quick"}, proxy_model="spectral"),
                _build_candidate("als", {"factors": 512}, {}, proxy_model="als"),
            ]
            thorough_candidates = [
                _build_candidate("lightgcn", {"dim": 256}, proxy_model="lightgcn"),
                _build_candidate("spectral", {"effort": "thorough"}, proxy_model="spectral"),
                _build_candidate("als", {"regularisation": 10, "alpha": 5}, proxy_model="als"),
                _build_candidate("lr-gccf", proxy_model="lightgcn"),
                _build_candidate("sage", proxy_model="lightgcn"),
            ]
        return default_candidates + thorough_candidates if self.effort == "thorough" else default_candidates
