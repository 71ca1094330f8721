"""LightGCN: embeddings averaged over hops of the user-item graph.

He et al., SIGIR 2020, arXiv:2002.02126.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from recpipe.core.dataset import Dataset
from recpipe.kernels.message_graph import MessageGraph
from recpipe.kernels.normalisation import build_normalised_adjacency
from recpipe.kernels.propagation import propagate_embeddings
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.lightgcn.settings import LightGCNSettings
from recpipe.training.context import FitContext, FitResult
from recpipe.training.encoder import GraphEncoder
from recpipe.training.ranking import initialise_embeddings, train_ranking_model


class LightGCN(GraphEncoder):
    def __init__(self, positive_matrix: SparseMatrix, embeddings: Tensor, layers: int) -> None:
        super().__init__()
        self.operator = build_normalised_adjacency(positive_matrix)
        self.embeddings = nn.Parameter(embeddings)
        self.hops = layers

    def forward(self) -> Tensor:
        return propagate_embeddings(self.operator, self.embeddings, self.hops, average=True)

    def encode_graph(self, embeddings: Tensor, links: MessageGraph) -> Tensor:
        return propagate_embeddings(links.operator, embeddings, self.hops, average=True)

    def get_regularised_embeddings(self, embeddings: Tensor) -> Tensor:
        return self.embeddings


def build_backbone(
    settings: LightGCNSettings, dataset: Dataset, context: FitContext
) -> tuple[LightGCN, LightGCNSettings]:
    return LightGCN(
        dataset.graph.positive_matrix, initialise_embeddings(dataset, context, settings.dim), settings.layers
    ), settings


def fit_model(settings: LightGCNSettings, dataset: Dataset, context: FitContext) -> FitResult:
    encoder, _ = build_backbone(settings, dataset, context)
    result = train_ranking_model(encoder, settings, dataset, context)
    with torch.no_grad():
        layers = [encoder.embeddings.detach()]
        for _ in range(settings.layers):
            layers.append(encoder.operator @ layers[-1])
    return replace(result, layers=layers)
