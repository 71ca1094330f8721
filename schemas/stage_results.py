"""The typed results of stages, which manifests store under `notes`. Only this module knows the stored keys."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any, ClassVar, Literal, Self

Json = dict[str, Any]


def stored_as(key: str, decode: Callable[[Any], Any] | None = None) -> Json:
    """Return the metadata of a field that has another `key` in manifests, or whose value needs decoding."""
    return {"key": key, "decode": decode}


def _encode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_encode_value(member) for member in value]
    return value.to_metadata() if isinstance(value, StoredFields) else value


@dataclass(frozen=True, kw_only=True)
class StoredFields:
    """Any version may have written a manifest, so unknown keys are ignored and missing keys take their defaults."""

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        values = {}
        for member in fields(cls):
            if (value := metadata.get(member.metadata.get("key", member.name))) is not None:
                decode = member.metadata.get("decode")
                values[member.name] = decode(value) if decode else value
        return cls(**values)

    def to_metadata(self) -> Json:
        return {
            member.metadata.get("key", member.name): _encode_value(getattr(self, member.name))
            for member in fields(self)
        }


@dataclass(frozen=True, kw_only=True)
class StageResult(StoredFields):
    types: ClassVar[dict[str, type[StageResult]]] = {}  # by class name

    summary: str = ""  # one line for the run's table
    # (share of the epochs done, validation metric). Replayed on a cache hit, so that tuning prunes the same trials.
    validation_curve: list[tuple[float, float]] = field(default_factory=list, metadata=stored_as("checkpoints"))

    def __init_subclass__(cls) -> None:
        StageResult.types[cls.__name__] = cls


@dataclass(frozen=True, kw_only=True)
class InputFile(StoredFields):
    name: str = ""  # relative to the directory that all files share
    row_count: int = field(default=0, metadata=stored_as("rows"))


@dataclass(frozen=True, kw_only=True)
class IngestResult(StageResult):
    files: list[InputFile] = field(
        default_factory=list, metadata=stored_as("files", lambda files: list(map(InputFile.from_metadata, files)))
    )
    columns: dict[str, str] = field(default_factory=dict)  # column names, by role
    positions: dict[str, int] = field(default_factory=dict)  # by role, from 1
    unused_columns: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)  # the names that every file has
    newest_timestamp: str | None = field(default=None, metadata=stored_as("newest"))
    catalogue_coverage: float | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ValidateResult(StageResult):
    has_ratings: bool = False
    target_event_types: list[str] | None = None  # None if every positive event is a target
    profile: Json = field(default_factory=dict)  # a `recpipe.data.profile.Profile`
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class SplitResult(StageResult):
    method: str = "random"
    cutoffs: dict[str, str] | None = None  # the first timestamp of `valid` and of `test`, in a split by time
    known_user_counts: dict[str, int] = field(default_factory=dict, metadata=stored_as("known_users"))
    validation_duration: int | None = None  # in a split by time: microseconds from the end of train to that of valid

    @property
    def validation_days(self) -> float | None:
        """The length of the validation window, in a split by time."""
        if not self.cutoffs:
            return None
        start, end = (datetime.fromisoformat(self.cutoffs[part]) for part in ("valid", "test"))
        return (end - start) / timedelta(days=1)


@dataclass(frozen=True, kw_only=True)
class ImputeResult(StageResult):
    pass


@dataclass(frozen=True, kw_only=True)
class GraphResult(StageResult):
    like_threshold: float | None = None
    size: dict[str, int] = field(default_factory=dict)  # a `recpipe.training.costs.GraphSize`
    amounts_vary: bool = False
    has_unseen_edges: bool = False  # whether `export.exclude_seen` lets a list hold some of a user's own items


@dataclass(frozen=True, kw_only=True)
class WeightingResult(StageResult):
    graph_settings: Json = field(default_factory=dict, metadata=stored_as("choices"))


@dataclass(frozen=True, kw_only=True)
class SpectrumResult(StageResult):
    damping: float = 0.0


@dataclass(frozen=True, kw_only=True)
class AugmentResult(StageResult):
    pass


@dataclass(frozen=True, kw_only=True)
class FitRecipe(StoredFields):
    """What a refit needs to repeat a fit."""

    model: str = ""
    selected_hyperparameters: Json = field(default_factory=dict, metadata=stored_as("choices"))
    dependencies: list[FitRecipe] = field(
        default_factory=list, metadata=stored_as("needed", lambda recipes: list(map(FitRecipe.from_metadata, recipes)))
    )


@dataclass(frozen=True, kw_only=True)
class TrainResult(StageResult, FitRecipe):
    task: Literal["ranking", "rating"] = "ranking"
    graph_hash: str = field(default="", metadata=stored_as("graph"))
    scorer: Json = field(default_factory=dict)  # all of the scorer but its arrays
    has_embeddings: bool = field(default=False, metadata=stored_as("has_vectors"))
    # Set by GALORE's second stage: how to refit the first, and validation metrics `before` and `after`.
    backbone: FitRecipe | None = field(default=None, metadata=stored_as("backbone", FitRecipe.from_metadata))
    galore_metrics: Json | None = field(default=None, metadata=stored_as("validation"))

    @property
    def recipe(self) -> FitRecipe:
        return FitRecipe.from_metadata(self.to_metadata())


@dataclass(frozen=True, kw_only=True)
class CandidateResult(StageResult):
    """A candidate's validation metrics."""

    metric: str = ""
    value: float = 0.0
    pair_count: int = field(default=0, metadata=stored_as("pairs"))
    tail_recall: float = 0.0
    tail_share: float = 0.0
    coverage: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ClusterResult(StageResult):
    selected_hyperparameters: Json = field(default_factory=dict, metadata=stored_as("choices"))


@dataclass(frozen=True, kw_only=True)
class EvaluateResult(StageResult):
    counts: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    baseline_name: str | None = field(default=None, metadata=stored_as("baseline"))
    gate_metrics: Json = field(default_factory=dict, metadata=stored_as("gate"))  # part of a `GateMetrics`
    list_stability: float = 1.0  # the share of the lists' top entries that stay when histories gain the test events
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ExportResult(StageResult):
    score_swap_overlap: float | None = field(default=None, metadata=stored_as("alike"))
    writes_csv: bool = field(default=False, metadata=stored_as("csv"))
    user_count: int = field(default=0, metadata=stored_as("users"))
    users_without_list: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ReleaseMetadata(StoredFields):
    run_id: str = ""
    model: str = ""
    task: Literal["ranking", "rating"] = "ranking"
    as_of: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    live: Json = field(default_factory=dict)  # the previous release's metrics on the events since
    settings: Json = field(default_factory=dict)  # read with `SettingsSection.from_stored`
    search: Json = field(default_factory=dict)
    profile: Json = field(default_factory=dict)  # a `recpipe.data.profile.Profile`
    gate_metrics: Json = field(default_factory=dict, metadata=stored_as("gate"))  # a `GateMetrics`
    watermark: str | None = field(default=None, metadata=stored_as("newest"))
    events_hash: str | None = field(default=None, metadata=stored_as("rows"))
    content_hash: str = field(default="", metadata=stored_as("content"))

    @property
    def failed_checks(self) -> list[str]:
        return list(self.gate_metrics.get("failed", []))

    @property
    def target_event_types(self) -> list[str] | None:
        return self.gate_metrics.get("target_event_types")
