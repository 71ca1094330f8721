"""Resolves the models and variants of a comparison to one validated settings tree each."""

from collections.abc import Mapping, Sequence
from typing import Any

from recpipe.base.errors import UsageError
from recpipe.config.load import load_settings, load_settings_tree
from recpipe.config.presets import expand_preset, resolve_model_name
from recpipe.models.registry import MODELS
from recpipe.report.run_settings import flatten_settings

SettingsTree = dict[str, Any]

# These determine the test rows, the metric or where the fits run, so a variant cannot have its own.
_SHARED_KEYS = ("input", "task", "validate", "split", "graph.like_threshold", "evaluate", "seed", "worker")
_WITHOUT_CLUSTERS = {"cluster.method": "none", "export.by_cluster": False}


def resolve_variants(
    models: Sequence[str], variants: Mapping[str, Mapping[str, Any]], shared_tree: SettingsTree
) -> dict[str, SettingsTree]:
    """Return settings by label. A variant's settings override `shared_tree`, which overrides a preset's."""
    if duplicates := [label for label in variants if label in models]:
        raise UsageError(f"{duplicates[0]} is both in --models and the label of a variant. Choose another label.")
    variant_trees = {name: {"model": {"name": name}} for name in models} | {
        label: _load_variant_tree(label, settings) for label, settings in variants.items()
    }
    if not variant_trees:
        raise UsageError("Name the models to compare, as in --models lightgcn,spectral,popular, or give --variant.")
    entries = {label: MODELS[resolve_model_name(tree["model"]["name"])] for label, tree in variant_trees.items()}

    if not isinstance(model_section := shared_tree.get("model", {}), dict):
        raise UsageError("model must be a section of settings. Name the models with --models.")
    for key in model_section:
        if not any(key in entry.settings_class.model_fields for entry in entries.values()):
            raise UsageError(f"None of {', '.join(entries)} has the setting model.{key}.")

    trees = {}
    for label, variant_tree in variant_trees.items():
        field_names = entries[label].settings_class.model_fields
        base_tree = shared_tree | {"model": {key: value for key, value in model_section.items() if key in field_names}}
        cluster_overrides = {} if _uses_clusters(variant_tree) else _WITHOUT_CLUSTERS
        trees[label] = load_settings_tree(None, base_tree, cluster_overrides, variant_tree)

    uses_galore = any(load_settings(None, tree).augment.method == "galore" for tree in trees.values())
    prefers_ranking = uses_galore or any(entry.tasks[0] == "ranking" for entry in entries.values())
    if prefers_ranking and shared_tree.get("task", "auto") == "auto":
        for tree in trees.values():
            tree["task"] = "ranking"
            load_settings(None, tree)  # rejects a model that only predicts ratings
    return trees


def _load_variant_tree(label: str, settings: Mapping[str, Any]) -> SettingsTree:
    tree = load_settings_tree(None, settings)
    flat_settings = flatten_settings(tree)
    if not isinstance(flat_settings.get("model.name"), str):
        raise UsageError(f"The variant {label} names no model. Set model.name in its settings.")
    for key in flat_settings:
        if key in _SHARED_KEYS or key.partition(".")[0] in _SHARED_KEYS:
            raise UsageError(
                f"The variant {label} sets {key}, which must be the same for all models of a comparison. "
                "Give it with --set or in the config file."
            )
    return tree


def _uses_clusters(variant_tree: SettingsTree) -> bool:
    """Clustering is skipped unless the variant or its preset asks for it."""
    keys = flatten_settings(expand_preset(variant_tree))
    return any(key.startswith("cluster.") or key == "export.by_cluster" for key in keys)
