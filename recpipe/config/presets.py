"""Presets: published methods that span several stages, accepted wherever a run's model is named."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recpipe.base.errors import UsageError
from recpipe.base.settings import suggest_choice
from recpipe.models.registry import MODELS


@dataclass(frozen=True)
class Preset:
    """A preset sets no `task` or `split`, so that it can be compared with any model on any log."""

    model: str
    sections: Mapping[str, Mapping[str, Any]]  # settings of the other stages, by section
    summary: str


PRESETS = {
    "graphkga": Preset(
        "sage",
        {"impute": {"method": "knn"}, "cluster": {"method": "genetic"}, "export": {"by_cluster": True}},
        "Preset: KNN imputation, sage, then genetic k-means.",
    ),
    "galore": Preset(
        "lightgcn", {"augment": {"method": "galore"}}, "Preset: lightgcn, fine-tuned for the long tail by GALORE."
    ),
}
MODEL_NAMES = [*MODELS, *PRESETS]


def resolve_model_name(name: str) -> str:
    """Return the key in `MODELS` of a model or preset."""
    if name not in MODEL_NAMES:
        raise UsageError(f"Bad setting model: there is no model {name!r}. {suggest_choice(name, MODEL_NAMES)}")
    return PRESETS[name].model if name in PRESETS else name


def expand_preset(tree: dict[str, Any]) -> dict[str, Any]:
    """If `model.name` is a preset, return a copy with its model, and its settings for the keys that `tree` lacks."""
    model = tree.get("model")
    if not isinstance(model, dict) or not isinstance(name := model.get("name"), str) or name in MODELS:
        return tree
    expanded = tree | {"model": model | {"name": resolve_model_name(name)}}
    defaults = dict(PRESETS[name].sections)
    if isinstance(cluster := tree.get("cluster"), dict) and cluster.get("method") == "none":
        defaults["export"] = {**defaults.get("export", {}), "by_cluster": False}  # it requires clusters
    for section, values in defaults.items():
        if isinstance(overrides := tree.get(section, {}), dict):  # validation reports any other type
            expanded[section] = {**values, **overrides}
    return expanded
