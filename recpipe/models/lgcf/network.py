"""LGCF's graph convolution over a batch of subgraphs, and the scorer made from it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad
from torch.nn.utils import vector_to_parameters

from recpipe.base.progress import track_progress
from recpipe.core.query import Query
from recpipe.core.scorer import Scorer
from recpipe.kernels import device
from recpipe.kernels.propagation import propagate_embeddings
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.threads import map_batches
from recpipe.models.geometric import GCNConv
from recpipe.models.lgcf.subgraphs import SubgraphExtractor, Subgraphs

PROFILE_TERMS = 6
_LABEL_COUNT = 33  # larger labels are clipped
_DEGREE_BUCKET_COUNT = 24  # half-octaves
_BATCH_STEPS = 2**14  # walk steps per endpoint in one scoring batch
_POOL_SCALE = 0.25  # keeps the first training steps small despite sum pooling

Profile = list[list[float]]


class _Convolution(GCNConv):  # type: ignore[misc]
    """GCN layer with a sparse product instead of per-edge messages. With `node_types`, x has one row per type."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, normalize=False, bias=False)

    def propagate(self, graph: tuple[SparseMatrix, Tensor | None], x: Tensor, edge_weight: None) -> Tensor:
        links, node_types = graph
        x = x if node_types is None else x.index_select(0, node_types)
        return propagate_embeddings(links, x) if x.requires_grad else links @ x


class SubgraphNetwork(nn.Module):
    """GCN over subgraphs. The first layer's product is computed once per node type (label, side and degree).

    Without a `typical` (mean) profile it is the paper's network, whose only inputs are the labels.
    """

    inputs: Tensor

    def __init__(self, dim: int, layers: int, typical: Profile | None) -> None:
        super().__init__()
        self.typical, self.width = typical, dim + (PROFILE_TERMS if typical else 0)
        label, side, degree = torch.cartesian_prod(*map(torch.arange, (_LABEL_COUNT, 2, _DEGREE_BUCKET_COUNT))).T
        inputs = [one_hot(label)]
        if typical:
            roles = one_hot(side + 2 * (label == 1))  # a user, an item, the pair's user or the pair's item
            inputs += [roles, roles * (degree[:, None] / 4 - 1)]
        self.register_buffer("inputs", torch.cat(inputs, 1).float(), persistent=False)
        widths = [self.inputs.shape[1], *[dim] * (layers - 1)]
        self.convolutions = nn.ModuleList(_Convolution(width, dim) for width in widths)

    def forward(self, batch: Subgraphs) -> Tensor:
        """Return (pairs, width): the sum over each subgraph's nodes and over the layers, then its profile terms."""
        degree = (batch.degrees + 1.0).square_().log2_().long().clamp_(max=_DEGREE_BUCKET_COUNT - 1)
        node_types = (batch.labels.clamp(max=_LABEL_COUNT - 1) * 2 + batch.is_item) * _DEGREE_BUCKET_COUNT + degree
        first, *others = self.convolutions
        total = x = first(self.inputs, (batch.adjacency, node_types)).relu_()
        for convolution in others:
            x = convolution(x, (batch.adjacency, None)).relu_()
            total = total + x
        pooled = _POOL_SCALE * torch.segment_reduce(total, "sum", offsets=batch.starts, unsafe=True)
        if not self.typical:
            return pooled
        # The item's profile and its products with the user's, which model a user's preference for popular items.
        user, item = (batch.profiles - pooled.new_tensor(self.typical)).unbind(1)
        return torch.cat([pooled, (pad(user, (1, 0), value=1)[:, :, None] * item[:, None]).flatten(1)], 1)


@dataclass(frozen=True)
class SubgraphScorer(Scorer, kind="subgraphs"):
    likes: SparseMatrix
    steps: int
    restart: float
    seed: int
    dim: int
    layers: int
    typical: Profile | None
    weights: Tensor  # the network's parameters, flattened
    readout: Tensor
    products: Scorer | None = None  # adds `emb`'s weighted products of embeddings

    def score_all_items(self, query: Query) -> Tensor:
        items = torch.arange(self.likes.width, device=query.rows.device)
        return self.score_items(query, items.expand(len(query), -1))

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        users = query.user_indices
        scores = (
            self.compute_readout(users, items, self.readout)
            if self.readout.any()
            else self.readout.new_zeros(len(users))
        )
        return scores + self.products.score_pairs(query, items) if self.products else scores

    def compute_readout(self, users: Tensor, items: Tensor, readout: Tensor) -> Tensor:
        """Return the network's output for each pair, multiplied by `readout`, a vector or a matrix."""
        network, extractor = self._network_and_extractor
        size = max(_BATCH_STEPS // self.steps, 1) * (32 if device.is_on_accelerator(users) else 1)

        def score_batch(pairs: tuple[Tensor, Tensor]) -> Tensor:
            return torch.matmul(network(extractor.extract_subgraphs(*pairs, self.seed)), readout)

        batches, results = list(zip(users.split(size), items.split(size), strict=True)), []
        with track_progress("scoring subgraphs", len(batches)) as advance:
            for result in map_batches(score_batch, batches):
                results.append(result)
                advance()
        return torch.cat(results)

    @cached_property
    def _network_and_extractor(self) -> tuple[SubgraphNetwork, SubgraphExtractor]:
        with torch.random.fork_rng(devices=[]):  # the initial weights are overwritten, so must consume no draws
            network = SubgraphNetwork(self.dim, self.layers, self.typical).to(self.weights.device)
        vector_to_parameters(self.weights, network.requires_grad_(False).parameters())
        return network, SubgraphExtractor(self.likes, self.steps, self.restart)
