"""LR-GCCF: linear graph convolution whose layers each add a residual to the score.

Chen et al., AAAI 2020, arXiv:2001.10167.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from recpipe.core.dataset import Dataset
from recpipe.kernels.message_graph import MessageGraph
from recpipe.kernels.normalisation import build_normalised_adjacency
from recpipe.kernels.propagation import propagate_embeddings
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.lr_gccf.settings import LRGCCFSettings
from recpipe.training.context import FitContext, FitResult
from recpipe.training.encoder import GraphEncoder
from recpipe.training.ranking import initialise_embeddings, train_ranking_model


class LRGCCF(GraphEncoder):
    self_loops = True

    def __init__(self, positive_matrix: SparseMatrix, embeddings: Tensor, settings: LRGCCFSettings) -> None:
        super().__init__()
        self.settings, self.hops = settings, settings.layers
        self.operator = build_normalised_adjacency(positive_matrix, self_loops=True)
        self.embeddings = nn.Parameter(embeddings)
        identity = torch.eye(settings.dim, device=embeddings.device)
        self.transforms = nn.ParameterList(identity.clone() for _ in range(settings.layers) if settings.nonlinear)

    def compute_layers(self) -> list[Tensor]:
        return self._propagate_layers(self.embeddings, self.operator)

    def forward(self) -> Tensor:
        return self._concatenate_layers(self.compute_layers())

    def encode_graph(self, embeddings: Tensor, links: MessageGraph) -> Tensor:
        return self._concatenate_layers(self._propagate_layers(embeddings, links.operator))

    def _propagate_layers(self, embeddings: Tensor, operator: SparseMatrix) -> list[Tensor]:
        layers = [embeddings]
        for depth in range(self.hops):
            hop = propagate_embeddings(operator, layers[-1])
            layers.append(leaky_relu(hop @ self.transforms[depth], 0.2) if self.settings.nonlinear else hop)
        return layers

    def _concatenate_layers(self, layers: list[Tensor]) -> Tensor:
        """Concatenate `layers`. The inner product is then the sum over layers: the residual prediction."""
        return torch.cat(layers if self.settings.residual else layers[-1:], 1)


def build_backbone(settings: LRGCCFSettings, dataset: Dataset, context: FitContext) -> tuple[LRGCCF, LRGCCFSettings]:
    return LRGCCF(
        dataset.graph.positive_matrix, initialise_embeddings(dataset, context, settings.dim), settings
    ), settings


def fit_model(settings: LRGCCFSettings, dataset: Dataset, context: FitContext) -> FitResult:
    encoder, _ = build_backbone(settings, dataset, context)
    result = train_ranking_model(encoder, settings, dataset, context)
    with torch.no_grad():
        return replace(result, layers=[layer.detach() for layer in encoder.compute_layers()])
