"""The keys that commands require in the nested documents of a run record. Other keys are ignored."""

from typing import Annotated, NotRequired, TypedDict

from pydantic import Field, PositiveInt


class _EvaluateSettings(TypedDict):
    k: Annotated[list[int], Field(min_length=1)]


class _ExportSettings(TypedDict):
    k: int


class _ModelSettings(TypedDict, total=False):
    name: str


class _RetentionSettings(TypedDict):
    releases: PositiveInt
    runs: PositiveInt


class StoredSettings(TypedDict, total=False):
    model: _ModelSettings
    evaluate: _EvaluateSettings
    export: _ExportSettings
    retention: _RetentionSettings


class _Candidate(TypedDict):
    candidate: str
    validation: float | None
    seconds: float | None
    outcome: str


class StoredSearch(TypedDict):
    winner: str
    reason: str
    metric: str
    tried: list[_Candidate]


class StoredLive(TypedDict):
    release: str
    metrics: dict[str, float]
    expected: NotRequired[dict[str, float]]
