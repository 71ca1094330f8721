"""GALORE's graph augmentation: item-item edges, a drop rate for each positive edge, and synthetic items."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from recpipe.augment.neighbours import find_semantic_neighbours, find_structural_neighbours
from recpipe.augment.settings import AugmentSettings
from recpipe.core.graph import Graph
from recpipe.evaluation.lists import get_tail_mask
from recpipe.kernels.sparse import SparseMatrix

_MAX_DROP_RATE = 0.7
_MIN_CLUSTER_COUNT, _ITEMS_PER_CLUSTER = 32, 1500  # all pairs within a cluster are compared


class SyntheticItems(NamedTuple):
    """Training-only items. Each copies the users of its tail item, and has no trainable parameters."""

    items: Tensor  # (S,)
    others: Tensor  # (S,)
    shares: Tensor  # (S,) interpolation weight of the tail item


@dataclass(frozen=True)
class AugmentationPlan:
    added: dict[str, SparseMatrix]  # by neighbour type: (I, I) similarities from tail items to their neighbours
    drop_rates: Tensor  # one per entry of `Graph.positive_matrix`
    synthetic: SyntheticItems

    def get_added_pairs(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """Return the union of the added edges as (tail items, neighbours)."""
        keys = [links.rows * graph.item_count + links.columns for links in self.added.values()]
        unique_keys = torch.cat([graph.items[:0], *keys]).unique()
        return unique_keys // graph.item_count, unique_keys % graph.item_count


def plan_augmentation(graph: Graph, item_vectors: Tensor, settings: AugmentSettings) -> AugmentationPlan:
    """Plan the augmentation from the first stage's `item_vectors`. Items without positives are excluded."""
    has_positives, is_paper_form = graph.popularity > 0, settings.form == "paper"
    tail = get_tail_mask(graph) & has_positives
    eligible = has_positives & ~tail if is_paper_form else has_positives
    added = {}
    if settings.structural:
        added["structural"] = find_structural_neighbours(
            graph, tail, eligible, settings.neighbours, discounted=not is_paper_form
        )
    if settings.semantic:
        auto_count = max(_MIN_CLUSTER_COUNT, graph.item_count // _ITEMS_PER_CLUSTER)
        clusters = auto_count if settings.clusters == "auto" else settings.clusters
        added["semantic"] = find_semantic_neighbours(item_vectors, tail, eligible, settings.neighbours, clusters)
    synthetic = _sample_synthetic_items(tail, has_positives, settings.synthesis_rate if settings.synthesis else 0.0)
    return AugmentationPlan(added, compute_drop_rates(graph, settings), synthetic)


def compute_drop_rates(graph: Graph, settings: AugmentSettings) -> Tensor:
    positive_matrix = graph.positive_matrix
    if settings.drop == "none":
        return torch.zeros_like(positive_matrix.values)
    if settings.drop == "undersample":
        return (~get_tail_mask(graph))[positive_matrix.columns] * min(settings.drop_rate, _MAX_DROP_RATE)
    rarity = graph.popularity.log1p().reciprocal().clamp(max=1)[positive_matrix.columns]
    max_rarity, min_rarity = (
        rarity.new_zeros(graph.user_count).scatter_reduce_(
            0, positive_matrix.rows, rarity, reduction, include_self=False
        )[positive_matrix.rows]
        for reduction in ("amax", "amin")
    )
    rates = (settings.drop_rate * (max_rarity - rarity) / (max_rarity - min_rarity).clamp(min=1e-12)).clamp(
        max=_MAX_DROP_RATE
    )
    return rates if settings.drop == "adaptive" else rates.mean().repeat(len(rates))


def _sample_synthetic_items(tail: Tensor, has_positives: Tensor, rate: float) -> SyntheticItems:
    parents, partners, device = tail.nonzero().squeeze(1), has_positives.nonzero().squeeze(1), tail.device
    count = round(rate * len(parents))
    return SyntheticItems(
        parents[torch.randperm(len(parents), device=device)[:count].sort().values],
        partners[torch.randint(len(partners), (count,), device=device)],
        1 - torch.rand(count, device=device) / 2,
    )
