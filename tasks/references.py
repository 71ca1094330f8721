"""What stages pass to each other: references to artifacts, never tables."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from recpipe.base.settings import Task
from recpipe.data.profile import Profile
from recpipe.engine.context import RunContext
from recpipe.schemas.stage_results import (
    ClusterResult,
    GraphResult,
    IngestResult,
    SplitResult,
    TrainResult,
    ValidateResult,
)
from recpipe.store.workspace import ArtifactRef
from recpipe.training.settings import Horizon

if TYPE_CHECKING:
    from recpipe.release.recommender import Recommender


@dataclass(frozen=True)
class ModelArtifacts:
    """The artifacts of one fit."""

    graph: ArtifactRef[GraphResult]
    train: ArtifactRef[TrainResult]
    cluster: ArtifactRef[ClusterResult] | None
    comparison_models: dict[str, ArtifactRef[TrainResult]] = field(default_factory=dict)  # evaluated beside it
    selected_settings: dict[str, Any] = field(default_factory=dict)  # the `SELECTED_SECTIONS`, with nothing left `auto`
    search: dict[str, Any] = field(default_factory=dict)  # how `auto` selected them

    @property
    def references(self) -> ModelArtifacts:
        """Without the search, whose timings differ between runs and so must not enter a cache key."""
        return replace(self, search={})

    @property
    def model_name(self) -> str:
        return str(self.selected_settings["model"]["name"])

    @property
    def by_stage(self) -> dict[str, ArtifactRef]:
        return {ref.stage: ref for ref in (self.graph, self.train, self.cluster) if ref}

    def load_recommender(self, context: RunContext) -> Recommender:
        from recpipe.release.recommender import Recommender

        graph, train = context.open_artifact(self.graph), context.open_artifact(self.train)
        cluster = context.open_artifact(self.cluster) if self.cluster else None
        return Recommender.load(graph, train, cluster, context.device)


SELECTED_SECTIONS = ("graph", "model", "augment")


@dataclass(frozen=True)
class FitData:
    """The input of a fit. The first fit has `valid`, and the refit has `first_fit`. Neither has the test rows."""

    task: Task
    events: ArtifactRef
    item_attributes: ArtifactRef[IngestResult] | None
    horizon: Horizon
    valid: ArtifactRef[SplitResult] | None = None
    first_fit: ModelArtifacts | None = None


@dataclass(frozen=True)
class ValidatedLog:
    task: Task
    events: ArtifactRef[ValidateResult]
    catalogue: ArtifactRef[IngestResult] | None
    profile: Profile

    @property
    def item_attributes(self) -> ArtifactRef[IngestResult] | None:
        """They hold no availability, so a stock change retrains no model."""
        return self.catalogue and self.catalogue.select_table("attributes")


@dataclass(frozen=True)
class SplitLog:
    log: ValidatedLog
    artifact: ArtifactRef[SplitResult]  # with the tables train, valid and test
    horizon: Horizon

    def get_fit_data(self) -> FitData:
        train, valid = self.artifact.select_table("train"), self.artifact.select_table("valid")
        return FitData(self.log.task, train, self.log.item_attributes, self.horizon, valid)

    def get_refit_data(self, first_fit: ModelArtifacts) -> FitData:
        return FitData(self.log.task, self.log.events, self.log.item_attributes, self.horizon, first_fit=first_fit)
