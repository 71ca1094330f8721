"""Every model by name. The entries hold import strings, so that listing models imports none of them."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from recpipe.base.settings import Task, suggest_choice
from recpipe.training.settings import ModelSettings

_RATING_FIRST: tuple[Task, ...] = ("rating", "ranking")
_RANKING_FIRST: tuple[Task, ...] = ("ranking", "rating")


@dataclass(frozen=True)
class ModelEntry:
    module: str  # "<family>.<module>" in `recpipe.models`; it defines `fit_model`
    settings_class_name: str  # in "<family>.settings", which imports no torch
    summary: str
    tasks: tuple[Task, ...] = ("ranking",)  # the first that the log supports is the default

    @property
    def settings_class(self) -> type[ModelSettings]:
        family = self.module.partition(".")[0]
        settings_class: type[ModelSettings] = getattr(
            import_module(f"recpipe.models.{family}.settings"), self.settings_class_name
        )
        return settings_class

    def import_implementation(self) -> ModuleType:
        return import_module(f"recpipe.models.{self.module}")


MODELS = {
    "auto": ModelEntry("auto", "AutoSettings", "Searches for the best model or blend on validation.", _RANKING_FIRST),
    "blend": ModelEntry(
        "blend.model", "BlendSettings", "Several models and recent popularity, weighted.", _RANKING_FIRST
    ),
    "rerank": ModelEntry(
        "rerank.model", "RerankSettings", "A network that orders candidates by sequence, time and attributes."
    ),
    "transitions": ModelEntry("sequence.transitions", "TransitionsSettings", "What tends to follow the latest items."),
    "repeat": ModelEntry("sequence.repeat", "RepeatSettings", "The user's own items, viewed and carted ones too."),
    "content": ModelEntry("content.model", "ContentSettings", "Items with similar attributes and text, new ones too."),
    "trending": ModelEntry("sequence.trending", "TrendingSettings", "Popularity at the time scale that predicts best."),
    "lr-gccf": ModelEntry("lr_gccf.model", "LRGCCFSettings", "Linear graph convolution with a residual per layer."),
    "lightgcn": ModelEntry("lightgcn.model", "LightGCNSettings", "Embeddings averaged over hops of the graph."),
    "gde": ModelEntry("gde.model", "GDESettings", "Embeddings confined to the graph's smoothest frequencies."),
    "lgcf": ModelEntry("lgcf.model", "LGCFSettings", "Reranks another model's lists by the graph around each pair."),
    "spectral": ModelEntry("spectral.model", "SpectralSettings", "ChebyCF or GF-CF: a graph filter, with no training."),
    "ease": ModelEntry("ease.model", "EASESettings", "A closed-form item-item model, for up to 25,000 items."),
    "als": ModelEntry("als.model", "ALSSettings", "The implicit library's ALS."),
    "sage": ModelEntry("gnn.model", "SAGESettings", "GraphSAGE: the first choice for ratings.", _RATING_FIRST),
    "gcn": ModelEntry("gnn.model", "GNNSettings", "Graph convolution, normalised by both degrees.", _RATING_FIRST),
    "gat": ModelEntry("gnn.model", "GNNSettings", "Graph attention: learns which neighbours count.", _RATING_FIRST),
    "gin": ModelEntry(
        "gnn.model", "GNNSettings", "Graph isomorphism network: a sum, then a perceptron.", _RATING_FIRST
    ),
    "user-knn": ModelEntry("knn.user_based", "KNNSettings", "What the most similar users thought.", _RATING_FIRST),
    "item-knn": ModelEntry("knn.item_based", "KNNSettings", "What the user thought of similar items.", _RATING_FIRST),
    "bias": ModelEntry("bias.model", "BiasSettings", "User and item offsets: the rating baseline.", ("rating",)),
    "popular": ModelEntry("popular.model", "PopularSettings", "What most users like: the ranking baseline."),
}

DEFAULT_MODEL = "auto"
DEMO_RATING_MODEL = "sage"
BASELINES: dict[Task, str] = {"ranking": "popular", "rating": "bias"}
# The `graph` settings under which the ranking baseline orders a user's own items by their amounts.
BASELINE_WEIGHTING = {"weighting": "log", "half_life_days": "none"}
# Offered instead of a model that exceeds the resource limits, best first.
FALLBACK_MODELS: dict[Task, tuple[str, ...]] = {
    "ranking": ("lightgcn", "item-knn", "popular"),
    "rating": ("sage", "item-knn", "bias"),
}


def parse_model_settings(value: Any) -> Any:
    """Convert a model's name, or a mapping with a `name`, to that model's settings. Other values pass unchanged."""
    if not isinstance(value, dict | str):
        return value
    values = {"name": value} if isinstance(value, str) else value
    if not isinstance(name := values.get("name"), str) or name not in MODELS:
        raise ValueError(f"there is no model {name!r}. {suggest_choice(str(name), list(MODELS))}")
    return MODELS[name].settings_class.model_validate(values)


# What `auto` and the gate compare a model with.
STRONGEST_BASELINES: dict[Task, ModelSettings] = {
    "ranking": parse_model_settings({"name": "popular", "strongest": True}),
    "rating": parse_model_settings("bias"),
}
# Cheap models on which the edge weighting is selected for every other model.
PROXIES: dict[Task, ModelSettings] = {
    "ranking": parse_model_settings({"name": "spectral", "order": 4, "flatness": 3.0, "degree_power": 0.3, "rank": 0}),
    "rating": parse_model_settings("bias"),
}
