"""Wrappers that run an encoder on the augmented graph. Synthetic items are indexed after the real items."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recpipe.augment.plan import AugmentationPlan
from recpipe.augment.settings import AugmentSettings
from recpipe.core.graph import Graph
from recpipe.kernels.message_graph import MessageGraph
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix
from recpipe.training.encoder import Encoder, GraphEncoder


def build_augmented_encoder(
    backbone: Encoder, graph: Graph, plan: AugmentationPlan, settings: AugmentSettings
) -> "AugmentedEncoder":
    if isinstance(backbone, GraphEncoder) and backbone.hops:
        return RewiredEncoder(backbone, graph, plan, settings)
    return NeighbourMixingEncoder(backbone, graph, plan, settings)


class AugmentedEncoder(Encoder):
    """Returns (U + I + S, D) embeddings in training mode. Eval mode has no edge dropout or synthetic items."""

    learning_rate_factor: float  # relative to the first stage's learning rate

    def __init__(self, backbone: Encoder, graph: Graph, plan: AugmentationPlan, settings: AugmentSettings) -> None:
        super().__init__()
        self.backbone, self.graph, self.plan, self.settings = backbone, graph, plan, settings
        positive_matrix, synthetic_edges = (
            graph.positive_matrix,
            graph.positive_matrix.T.select_rows(plan.synthetic.items),
        )
        self.users = torch.cat([positive_matrix.rows, synthetic_edges.columns])
        self.items = torch.cat([positive_matrix.columns, synthetic_edges.rows + graph.item_count])
        self.weights = torch.cat([positive_matrix.values, synthetic_edges.values])

    def compute_positive_weights(self) -> SparseMatrix:
        """Return the loss weights of the positives. Each user's total is unchanged, but shifted to tail items."""
        graph = self.graph
        popularity = torch.cat([graph.popularity, graph.popularity[self.plan.synthetic.items]])
        weights = self.weights * popularity[self.items] ** -self.settings.oversampling
        if self._drops_positives():
            weights[: len(self.plan.drop_rates)] *= 1 - self.plan.drop_rates  # the expected weight under edge dropout
        positive_matrix = SparseMatrix.from_coordinates(
            self.users, self.items, weights, (graph.user_count, len(popularity))
        )
        return positive_matrix.scale_entries(
            graph.positive_matrix.sum_rows() * compute_safe_power(positive_matrix.sum_rows(), -1)
        )

    def resample_edges(self) -> None:
        """Sample the dropped edges of the next epoch."""

    def get_regularised_embeddings(self, embeddings: Tensor) -> Tensor:
        return self._append_synthetic_items(
            self.backbone.get_regularised_embeddings(embeddings[: sum(self.graph.shape)])
        )

    def compute_penalty(self) -> Tensor | float:
        return self.backbone.compute_penalty()

    def _drops_positives(self) -> bool:
        return True

    def _append_synthetic_items(self, rows: Tensor) -> Tensor:
        items, others, shares = self.plan.synthetic
        if not (self.training and len(items)):
            return rows
        other_vectors, tail_vectors = rows.index_select(0, torch.cat([others, items]) + self.graph.user_count).chunk(2)
        return torch.cat([rows, other_vectors.lerp(tail_vectors, shares[:, None])])


class RewiredEncoder(AugmentedEncoder):
    """Runs a message-passing backbone on the augmented graph."""

    backbone: GraphEncoder
    learning_rate_factor = 0.3

    def __init__(self, backbone: GraphEncoder, graph: Graph, plan: AugmentationPlan, settings: AugmentSettings) -> None:
        super().__init__(backbone, graph, plan, settings)
        self.serving_graph = self._build_message_graph(len(graph.positive_matrix.values), graph.item_count)
        self.epoch_graph = self.training_graph = self._build_message_graph(
            len(self.users), graph.item_count + len(plan.synthetic.items)
        )

    def resample_edges(self) -> None:
        rates = self.plan.drop_rates
        if rates.any():
            self.epoch_graph = self.training_graph.mask_edges((torch.rand_like(rates) < rates).nonzero().squeeze(1))

    def forward(self) -> Tensor:
        links = self.epoch_graph if self.training else self.serving_graph
        return self.backbone.encode_graph(self._append_synthetic_items(self.backbone.embeddings), links)

    def _drops_positives(self) -> bool:
        return self.settings.drop == "undersample"

    def _build_message_graph(self, edge_count: int, item_count: int) -> MessageGraph:
        """Return the first `edge_count` edges, then the added edges. Mutual neighbours have two edges."""
        user_count, (items, neighbours) = self.graph.user_count, self.plan.get_added_pairs(self.graph)
        loops = torch.arange(user_count + item_count if self.backbone.self_loops else 0, device=items.device)
        weights = [
            self.weights[:edge_count],
            self.weights.new_full(items.shape, self.settings.edge_weight),
            self.weights.new_full(loops.shape, 0.5),  # each is listed in both directions
        ]
        return MessageGraph.from_edges(
            torch.cat([self.users[:edge_count], items + user_count, loops]),
            torch.cat([self.items[:edge_count], neighbours, loops - user_count]),
            torch.cat(weights)[None],
            (user_count, item_count),
        )


class NeighbourMixingEncoder(AugmentedEncoder):
    """For a backbone without message passing: rotates each tail item's vector towards its neighbours' vectors.

    The norm is preserved. The rotation applies only in eval mode, because training would learn to undo it.
    """

    learning_rate_factor = 0.05  # the backbone has no new graph to adapt to

    def forward(self) -> Tensor:
        embeddings: Tensor = self.backbone()
        if self.training:
            return self._append_synthetic_items(embeddings)
        users, items = embeddings.split(self.graph.shape)
        links, unit_vectors = (
            SparseMatrix.from_coordinates(*self.plan.get_added_pairs(self.graph), None, (len(items), len(items))),
            normalize(items),
        )
        rotated_vectors = normalize(unit_vectors + self.settings.edge_weight * normalize(links @ unit_vectors))
        return torch.cat([users, rotated_vectors * items.norm(dim=1, keepdim=True)])
