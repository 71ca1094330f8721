"""GraphSAGE, GCN, GAT and GIN: id embeddings refined by layers of one type, for rating and for ranking."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

from recpipe.core.dataset import Dataset
from recpipe.kernels.message_graph import MessageGraph
from recpipe.models.gnn.layers import GAT, GCN, GIN, SAGE
from recpipe.models.gnn.rating_training import RatingTask, train_rating_model
from recpipe.models.gnn.settings import GNNSettings, SAGESettings
from recpipe.training.context import FitContext, FitResult
from recpipe.training.encoder import GraphEncoder
from recpipe.training.ranking import initialise_embeddings, train_ranking_model
from recpipe.training.settings import TrainingSettings

_LAYERS: dict[str, Callable[..., nn.Module]] = {"sage": SAGE, "gcn": GCN, "gat": GAT, "gin": GIN}


class Network(nn.Module):
    """Id embeddings and a stack of layers whose matrices have a lower effective learning rate.

    Adam's step is the same for every weight, which is too large for matrices that all nodes share. Layer inputs are
    therefore multiplied by `input_scale`, and the matrices from `initialise` are divided by it.
    """

    def __init__(
        self,
        settings: GNNSettings,
        embeddings: Tensor,
        channels: int,
        input_scale: float,
        initialise: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__()
        layer = _LAYERS[settings.name]
        if isinstance(settings, SAGESettings):
            layer = partial(layer, mean=settings.aggregation == "mean", neighbours=settings.neighbours)
        self.input_scale = input_scale
        self.embeddings = nn.Parameter(embeddings)
        self.layers = nn.ModuleList(layer(embeddings.shape[1], channels) for _ in range(settings.layers))
        for name, matrix in self.layers.named_parameters():
            if name.endswith(".weight"):
                initialise(matrix.detach()).div_(input_scale)
        self.to(embeddings.device)

    def forward(self, links: MessageGraph, embeddings: Tensor | None = None) -> Tensor:
        """Return the sum of the layers' outputs. Later layers are scaled down, as their inputs are correlated."""
        inputs = self.embeddings if embeddings is None else embeddings
        outputs: list[Tensor] = []
        for layer in self.layers:
            features = leaky_relu(outputs[-1], 0.5) / links.gain if outputs else inputs
            outputs.append(layer(self.input_scale * _centre_features(features, links), links))
        return sum(outputs[1:], outputs[0]) if outputs else inputs


def _centre_features(features: Tensor, links: MessageGraph) -> Tensor:
    """Subtract each side's mean message. That common component grows with degree and destabilises training."""
    sides = zip(features.tensor_split([links.user_count]), links.degree.tensor_split([links.user_count]), strict=True)
    return torch.cat([side - (degree / degree.sum().clamp(min=1e-12)).T @ side for side, degree in sides])


class RankingEncoder(GraphEncoder):
    """Initialised to neighbourhood smoothing. Outputs are normalised, because their norms only reflect degree."""

    def __init__(self, settings: GNNSettings, dataset: Dataset, context: FitContext, dim: int) -> None:
        super().__init__()
        positives = dataset.graph.positive_matrix
        self.links = MessageGraph.from_edges(positives.rows, positives.columns, positives.values[None], positives.shape)
        self.network = Network(
            settings, initialise_embeddings(dataset, context, dim), 1, 0.03, lambda w: nn.init.eye_(w).mul_(0.3)
        )
        self.hops = settings.layers

    @property
    def embeddings(self) -> Tensor:  # type: ignore[override]
        return self.network.embeddings

    def forward(self) -> Tensor:
        return self.encode_graph(self.embeddings, self.links)

    def encode_graph(self, embeddings: Tensor, links: MessageGraph) -> Tensor:
        return normalize(self.network(links, embeddings) + embeddings)

    def get_regularised_embeddings(self, embeddings: Tensor) -> Tensor:
        return self.embeddings


def build_rating_network(settings: GNNSettings, links: MessageGraph, dim: int) -> Network:
    """Initialise small embeddings and large matrices, a ratio that training would need many epochs to reach."""
    embeddings = 0.03 * torch.randn(len(links.degree), dim, device=links.degree.device)
    return Network(settings, embeddings, len(links.weights), 0.4, lambda w: w.normal_(std=0.75 / dim**0.5))


def build_backbone(
    settings: GNNSettings, dataset: Dataset, context: FitContext
) -> tuple[RankingEncoder, TrainingSettings]:
    training = settings.resolve_auto_values("ranking")
    return RankingEncoder(settings, dataset, context, training.dim), training


def fit_model(settings: GNNSettings, dataset: Dataset, context: FitContext) -> FitResult:
    if context.task == "ranking":
        return train_ranking_model(*build_backbone(settings, dataset, context), dataset, context)
    training, task = (
        settings.resolve_auto_values(context.task),
        RatingTask.from_graph(dataset.graph, context.imputed_ratings, settings.estimate_weight),
    )
    return train_rating_model(
        build_rating_network(settings, task.links, training.dim), task, settings, dataset.graph, context
    )
