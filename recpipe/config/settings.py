"""All settings of a run."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, SerializeAsAny, field_validator, model_validator

from recpipe.augment.settings import AugmentSettings
from recpipe.base.errors import UsageError
from recpipe.base.settings import Auto, SettingsSection, Task
from recpipe.cluster.settings import ClusterSettings
from recpipe.config.gate import GateSettings
from recpipe.config.limits import LimitSettings
from recpipe.config.worker import WorkerSettings
from recpipe.data.settings import GraphSettings, SplitSettings
from recpipe.data.validation.settings import ValidateSettings
from recpipe.evaluation.settings import EvaluateSettings
from recpipe.impute.settings import ImputeSettings
from recpipe.models.registry import DEFAULT_MODEL, MODELS, parse_model_settings
from recpipe.ranking.settings import ExportSettings
from recpipe.sources.settings import InputSettings
from recpipe.store.settings import RetentionSettings
from recpipe.training.settings import ModelSettings


class Settings(SettingsSection):
    model_config = ConfigDict(serialize_by_alias=True)

    input: InputSettings = InputSettings()
    task: Task | Auto = Field(
        "auto", description="`auto` is rating if the model predicts ratings and the log has them."
    )
    # Pydantic reserves `validate`.
    validation: ValidateSettings = Field(ValidateSettings(), alias="validate")
    split: SplitSettings = SplitSettings()
    impute: ImputeSettings = ImputeSettings()
    graph: GraphSettings = GraphSettings()
    augment: AugmentSettings = AugmentSettings()
    model: SerializeAsAny[ModelSettings] = Field({}, validate_default=True)
    cluster: ClusterSettings = ClusterSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    gate: GateSettings = GateSettings()
    export: ExportSettings = ExportSettings()
    retention: RetentionSettings = RetentionSettings()
    worker: WorkerSettings = WorkerSettings()
    limits: LimitSettings = LimitSettings()
    seed: int = Field(0, ge=0, lt=2**32, description="Seed of the split and of all other random numbers.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` uses a GPU if there is one.")

    @field_validator("model", mode="before")
    @classmethod
    def _parse_model_section(cls, value: Any) -> Any:
        return parse_model_settings({"name": DEFAULT_MODEL, **value}) if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _validate_section_compatibility(self) -> Self:
        if self.task != "auto" and self.task not in MODELS[self.model.name].tasks:
            supported_models = ", ".join(name for name, model in MODELS.items() if self.task in model.tasks)
            raise ValueError(f"{self.model.name} does not do the {self.task} task. Choose one of {supported_models}")
        if self.augment.method == "galore" and not self.model.augmentable:
            supported_models = ", ".join(name for name, model in MODELS.items() if model.settings_class.augmentable)
            raise ValueError(
                f"augment.method {self.augment.method} cannot train {self.model.name}. Choose one of {supported_models}"
            )
        task = MODELS[self.model.name].tasks[0] if self.task == "auto" else self.task
        if unsupported_models := [
            dependency.name
            for dependency in self.model.get_dependencies(task)
            if task not in MODELS[dependency.name].tasks
        ]:
            raise ValueError(f"{unsupported_models[0]} does not do the {task} task. Change task, or leave it out")
        if self.export.by_cluster and self.cluster.method == "none":
            raise ValueError("export.by_cluster needs clusters. Set cluster.method to genetic or kmeans")
        return self

    def replace_sections(self, sections: Mapping[str, Any]) -> Settings:
        """Return validated settings in which each of `sections` replaces the whole section of that name."""
        return Settings.model_validate({**self.model_dump(mode="json"), **sections})

    def resolve_task(self, has_ratings: bool) -> Task:
        tasks = MODELS[self.model.name].tasks if self.task == "auto" else (self.task,)
        for task in tasks:
            if task == "ranking" or has_ratings:
                return task
        raise UsageError(
            f"The rating task with {self.model.name} needs ratings, and the log has none. "
            "Set the rating column with --set input.columns.rating=NAME, or use a ranking model."
        )
