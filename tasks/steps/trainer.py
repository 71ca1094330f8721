"""Builds a graph, and trains models and their dependencies on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, NamedTuple

from recpipe.augment.settings import AugmentSettings
from recpipe.base.settings import Task
from recpipe.config.settings import Settings
from recpipe.engine.context import RunContext
from recpipe.schemas.stage_results import (
    AugmentResult,
    FitRecipe,
    GraphResult,
    ImputeResult,
    SpectrumResult,
    StageResult,
    TrainResult,
)
from recpipe.store.workspace import ArtifactRef
from recpipe.tasks.references import FitData
from recpipe.tasks.steps import augment, graph, train
from recpipe.training.costs import GraphSize
from recpipe.training.settings import ModelSettings


class TrainedModel(NamedTuple):
    artifact: ArtifactRef[TrainResult]
    comparison_models: dict[str, ArtifactRef[TrainResult]]  # by name; they are evaluated beside it


@dataclass(frozen=True)
class Trainer:
    context: RunContext
    settings: Settings
    data: FitData
    imputed: ArtifactRef[ImputeResult] | None
    search: dict[str, Any] = field(default_factory=dict)  # how `auto` selected `settings`
    memo: dict[str, ArtifactRef[Any]] = field(default_factory=dict)  # shared by copies: a search repeats many steps

    @property
    def task(self) -> Task:
        return self.data.task

    @property
    def model_name(self) -> str:
        return self.settings.model.name

    @property
    def graph(self) -> ArtifactRef[GraphResult]:
        return self.build_graph()

    @property
    def size(self) -> GraphSize:
        return GraphSize(**self.context.get_result(self.graph).size)

    @property
    def exclude_seen(self) -> bool:
        return self.settings.export.exclude_seen

    def replace_sections(self, sections: Mapping[str, Any]) -> Trainer:
        return replace(self, settings=self.settings.replace_sections(sections))

    def get_first_result(self) -> TrainResult | None:
        """In the refit, return the result of the first fit."""
        return self.context.get_result(self.data.first_fit.train) if self.data.first_fit else None

    def build_graph(self) -> ArtifactRef[GraphResult]:
        return self.run_step_once(graph.build_edges, self.data.events, self.settings.graph)

    def train_model(self, model: ModelSettings, recipe: FitRecipe | None = None) -> TrainedModel:
        """Train `model` after its dependencies. A refit follows the `recipe` of the first fit."""
        models = model.get_dependencies(self.task)
        recipes = recipe.dependencies if recipe else [None] * len(models)
        dependencies = [self.train_model(*pair).artifact for pair in zip(models, recipes, strict=True)]
        data, spectrum = self._prepare_dataset(model), self._build_spectrum(model)
        inputs = data, spectrum, self.imputed, self.data.valid, self.exclude_seen
        hyperparameters = recipe.selected_hyperparameters if recipe else {}
        artifact = self.run_step_once(train.fit_model, model, self.task, *inputs, hyperparameters, dependencies)
        compared = model.get_comparison_models(self.task)
        pairs = zip(models, dependencies, strict=True)
        return TrainedModel(artifact, {other.name: ref for other, ref in pairs if other in compared})

    def plan_augmentation(
        self, backbone: ArtifactRef[TrainResult], settings: AugmentSettings
    ) -> ArtifactRef[AugmentResult]:
        return self.run_step_once(augment.build_plan, settings, self.graph, backbone)

    def fine_tune_galore(
        self,
        model: ModelSettings,
        backbone: ArtifactRef[TrainResult],
        settings: AugmentSettings,
        recipe: FitRecipe | None = None,
    ) -> ArtifactRef[TrainResult]:
        """Run GALORE's second stage. Unless its hyperparameter `augmented` is true, it scores as `backbone` does."""
        plan, hyperparameters = (
            self.plan_augmentation(backbone, settings),
            recipe.selected_hyperparameters if recipe else {},
        )
        data, spectrum = self._prepare_dataset(model), self._build_spectrum(model)
        inputs = data, spectrum, backbone, plan, self.data.valid, self.exclude_seen
        return self.run_step_once(augment.train_augmented, model, settings, *inputs, hyperparameters)

    def run_step_once[**P, R: StageResult](
        self, step: Callable[Concatenate[RunContext, P], ArtifactRef[R]], *arguments: P.args, **keywords: P.kwargs
    ) -> ArtifactRef[R]:
        if (key := repr([step.__qualname__, arguments, keywords])) not in self.memo:
            self.memo[key] = step(self.context, *arguments, **keywords)
        return self.memo[key]

    def _prepare_dataset(self, model: ModelSettings) -> train.DatasetArtifacts:
        artifacts = train.DatasetArtifacts(self.graph)
        if model.requires_events(self.task):
            artifacts = replace(
                artifacts, events=self.data.events, graph_settings=self.settings.graph, horizon=self.data.horizon
            )
        if model.uses_item_features:
            artifacts = replace(artifacts, item_attributes=self.data.item_attributes)
        return artifacts

    def _build_spectrum(self, model: ModelSettings) -> ArtifactRef[SpectrumResult] | None:
        spec = model.get_spectrum_spec(self.task)
        return self.run_step_once(graph.build_spectrum, self.graph, *spec) if spec else None
