"""Four PyTorch Geometric layers, with a sparse product instead of per-edge messages.

Each is called as `layer(features, links)`. A neighbour y sends (W0 + z W1) x_y, where z is the edge's standardised
rating; without ratings there is only W0. Each layer's output is scaled to about the norm of GraphSAGE's, so that one
learning rate and one penalty suit all four at any density.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from recpipe.kernels.message_graph import MessageGraph
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.models.geometric import GATConv, GCNConv, GINConv, SAGEConv

# Weight of a node's own features. It is low because edge masking cannot stop them from memorising ratings.
SELF_WEIGHT = 0.1
_MAX_LOGIT = 30.0  # keeps sums of exponentials finite


class SAGE(SAGEConv):  # type: ignore[misc]
    """Hamilton et al., NeurIPS 2017, arXiv:1706.02216."""

    def __init__(self, dim: int, channels: int, mean: bool = False, neighbours: int | None = None) -> None:
        super().__init__((channels * dim, dim), dim, bias=False)
        self.mean, self.neighbours = mean, neighbours

    def forward(self, features: Tensor, links: MessageGraph) -> Tensor:
        if self.training and self.neighbours:
            links = links.sample_neighbours(self.neighbours)
        output: Tensor = super().forward((features, SELF_WEIGHT * features), links)
        return output

    def propagate(self, links: MessageGraph, x: tuple[Tensor, Tensor], size: None) -> Tensor:
        scale = (
            compute_safe_power(links.degree, -1) * links.gain if self.mean else compute_safe_power(links.degree, -0.5)
        )
        return _aggregate_channels(links, x[0]) * scale


class GCN(GCNConv):  # type: ignore[misc]
    """Kipf and Welling, ICLR 2017, arXiv:1609.02907."""

    def __init__(self, dim: int, channels: int) -> None:
        super().__init__(dim, channels * dim, normalize=False, bias=False)

    def propagate(self, links: MessageGraph, x: Tensor, edge_weight: None) -> Tensor:
        scale = (links.degree + 1).rsqrt()
        messages = (x * scale).chunk(len(links.weights), 1)
        aggregated: Tensor = sum(map(links.aggregate_messages, links.weights, messages), SELF_WEIGHT * messages[0])
        return aggregated * (scale * links.gain)


class GAT(GATConv):  # type: ignore[misc]
    """Veličković et al., ICLR 2018, arXiv:1710.10903. Each channel is one attention head."""

    def __init__(self, dim: int, channels: int) -> None:
        super().__init__(dim, dim, heads=channels, concat=False, add_self_loops=False, bias=False)

    def edge_updater(
        self, links: MessageGraph, alpha: tuple[Tensor, Tensor], edge_attr: None, size: None
    ) -> list[tuple[Tensor, Tensor]]:
        """Return, per head, the attention softmax's numerators for each edge and for each self-loop."""
        rows, columns = links.pattern.rows, links.pattern.columns
        return [
            (
                self._exponentiate_logits(source_logits.index_select(0, columns) + target_logits.index_select(0, rows)),
                self._exponentiate_logits(source_logits + target_logits),
            )
            for source_logits, target_logits in zip(alpha[0].T.contiguous(), alpha[1].T.contiguous(), strict=True)
        ]

    def _exponentiate_logits(self, logits: Tensor) -> Tensor:
        return leaky_relu(logits, self.negative_slope).clamp(-_MAX_LOGIT, _MAX_LOGIT).exp()

    def propagate(
        self, links: MessageGraph, x: tuple[Tensor, Tensor], alpha: list[tuple[Tensor, Tensor]], size: None
    ) -> Tensor:
        heads = []
        for messages, weights, (edge_attention, self_attention) in zip(
            x[0].unbind(1), links.weights, alpha, strict=True
        ):
            total = self_attention.index_add(0, links.pattern.rows, edge_attention * links.weights[0])
            aggregated = (
                links.aggregate_messages(edge_attention * weights, messages)
                + SELF_WEIGHT * self_attention[:, None] * messages
            )
            heads.append(aggregated / total[:, None])
        return torch.stack(heads, 1) * (len(heads) * links.gain)  # GATConv then averages the heads


class GIN(GINConv):  # type: ignore[misc]
    """Xu et al., ICLR 2019, arXiv:1810.00826."""

    def __init__(self, dim: int, channels: int) -> None:
        super().__init__(_Perceptron(dim), eps=SELF_WEIGHT - 1)
        self.lin = nn.Linear(channels * dim, dim, bias=False)

    def forward(self, features: Tensor, links: MessageGraph) -> Tensor:
        """Scale the output by degree; otherwise the sums of high-degree nodes would dominate."""
        output: Tensor = super().forward(features, links) * (links.degree + 1).rsqrt()
        return output

    def propagate(self, links: MessageGraph, x: tuple[Tensor, Tensor], size: None) -> Tensor:
        output: Tensor = self.lin(_aggregate_channels(links, x[0]))
        return output


class _Perceptron(nn.Module):
    """A two-layer perceptron with a skip connection, initialised to the identity."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.randn(dim, dim))
        self.output = nn.Parameter(torch.zeros(dim, dim))

    def forward(self, features: Tensor) -> Tensor:
        return features + (features @ self.hidden).relu() @ self.output / len(self.hidden)


def _aggregate_channels(links: MessageGraph, features: Tensor) -> Tensor:
    return torch.cat([links.aggregate_messages(weights, features) for weights in links.weights], 1)
