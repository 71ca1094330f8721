"""Trains a graph network to predict ratings whose edges are masked.

The learning rate is constant, and the model is the average of the predictions of snapshots from many epochs. That is
more accurate than a converged model.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from recpipe.core.graph import Graph, Ratings
from recpipe.core.query import Query
from recpipe.kernels.message_graph import MessageGraph
from recpipe.kernels.pair_products import compute_pair_products
from recpipe.models.bias.model import BiasedFactorScorer, fit_biases
from recpipe.models.gnn.settings import GNNSettings
from recpipe.models.gnn.snapshot_ensemble import SnapshotEnsemble
from recpipe.training.context import FitContext, FitResult
from recpipe.training.loop import train_network

_BIAS_PENALTY, _MATRIX_PENALTY = 0.2, 0.0016  # relative to the penalty on the id embeddings
_BIAS_DAMPING, _NOISE_DAMPING = 10.0, 20


@dataclass(frozen=True)
class RatingTask:
    """Standardised ratings: as messages on the graph's edges, and as targets."""

    links: MessageGraph
    pairs: Tensor  # (2, targets) nodes. The graph's edges come first, in order.
    targets: Tensor
    target_weights: Tensor  # about 1 for an observed rating, 0 for a blank one
    observed_indices: Tensor  # indices of the targets that are observed ratings
    biases: Tensor  # (N,) initial values, from the bias baseline
    mean: float
    rating_std: float

    @classmethod
    def from_graph(cls, graph: Graph, imputed_ratings: Ratings | None, estimate_weight: float) -> "RatingTask":
        values = graph.rated.values.double()
        mean, rating_std = float(values.mean()), float(values.std(correction=0))
        baseline = fit_biases(graph, _BIAS_DAMPING)
        biases = torch.cat([baseline.user_biases[:-1], baseline.item_biases[:-1]]) / (rating_std or 1.0)
        is_active = graph.is_active
        edge_users, edge_items, edge_ratings = graph.users[is_active], graph.items[is_active], graph.ratings[is_active]
        observed_indices = (~edge_ratings.isnan()).nonzero().squeeze(1)
        fit_rating_weights = torch.zeros_like(edge_ratings).index_copy_(
            0,
            observed_indices,
            _compute_rating_weights(graph.rated, graph.weights[is_active][observed_indices], baseline),
        )
        parts = [(edge_users, edge_items, edge_ratings, fit_rating_weights)]
        if extra := imputed_ratings:
            parts.append((extra.users, extra.items, extra.values, torch.full_like(extra.values, estimate_weight)))
        users, items, ratings, target_weights = map(torch.cat, zip(*parts, strict=True))
        targets = ((ratings - mean) / (rating_std or 1.0)).nan_to_num(0.0)
        channels = torch.stack([torch.ones_like(edge_ratings), targets[: len(edge_users)]])
        links = MessageGraph.from_edges(edge_users, edge_items, channels, graph.shape)
        return cls(
            links,
            torch.stack([users, items + links.user_count]),
            targets,
            target_weights,
            observed_indices,
            biases,
            mean,
            rating_std,
        )

    def sample_folds(self, count: int) -> Iterator[tuple[Tensor, int]]:
        """Yield the sorted target indices of each of `count` random folds, and how many of them are edges."""
        folds = torch.randint(count, self.targets.shape, device=self.targets.device)
        parts = folds, folds[: self.links.edge_entries.shape[1]]
        sizes, edge_counts = torch.stack([part.bincount(minlength=count) for part in parts]).tolist()
        return zip(folds.byte().argsort(stable=True).split(sizes), edge_counts, strict=True)

    def build_scorer(self, vectors: Tensor, biases: Tensor) -> BiasedFactorScorer:
        """Return a scorer on the original rating scale."""
        return BiasedFactorScorer(
            self.mean, *self._split_sides(biases * self.rating_std), *self._split_sides(vectors * self.rating_std**0.5)
        )

    def _split_sides(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Split into users and items, each with a last row for unknown ids: the mean of the lowest degree decile."""
        sides = zip(rows.tensor_split([self.links.user_count]), self._low_degree_nodes, strict=True)
        users, items = (torch.cat([side, side[nodes].mean(0, keepdim=True)]) for side, nodes in sides)
        return users, items

    @cached_property
    def _low_degree_nodes(self) -> list[Tensor]:
        sides = self.links.pattern.row_counts.tensor_split([self.links.user_count])
        nodes = []
        for counts in sides:
            is_connected = counts > 0
            first_decile = counts[is_connected].kthvalue(int(is_connected.sum()) // 10 + 1).values
            nodes.append((is_connected & (counts <= first_decile)).nonzero().squeeze(1))
        return nodes


def _compute_rating_weights(rated: Ratings, weights: Tensor, baseline: BiasedFactorScorer) -> Tensor:
    """Return each rating's edge weight, reduced for users and items with large residuals, with mean 1."""
    squares = (baseline.score_pairs(Query.from_indices(rated.users), rated.items) - rated.values).square()
    squares /= squares.mean().clamp(min=1e-30)
    fit_rating_weights = weights.clone()
    for nodes in (rated.users, rated.items):
        counts = nodes.bincount()
        summed = squares.new_zeros(len(counts)).index_add_(0, nodes, squares)
        fit_rating_weights *= ((summed + _NOISE_DAMPING) / (counts + _NOISE_DAMPING)).rsqrt()[nodes]
    return fit_rating_weights / fit_rating_weights.mean()


class RatingPredictor(nn.Module):
    """Maps a network's output and each node's degree to a vector and a bias per node."""

    def __init__(self, network: nn.Module, biases: Tensor, dim: int) -> None:
        super().__init__()
        self.network = network
        self.biases = nn.Parameter(biases.clone())
        self.by_degree = nn.Parameter(torch.zeros(3, dim))
        self.to_bias = nn.Parameter(torch.zeros(2, dim))

    def forward(self, links: MessageGraph) -> tuple[Tensor, Tensor]:
        log_degree = links.degree.log1p()
        log_degree = log_degree - (log_degree * links.degree).sum() / links.degree.sum().clamp(
            min=1
        )  # centred over edge endpoints
        features = torch.cat([log_degree, 0.3 * log_degree.square(), torch.ones_like(log_degree)], 1)
        vectors = self.network(links).addmm(features, self.by_degree, alpha=0.5)
        sides = zip(vectors.tensor_split([links.user_count]), self.to_bias, strict=True)
        return vectors, self.biases + torch.cat([side @ weights for side, weights in sides])

    def compute_penalty(self) -> Tensor:
        total = _BIAS_PENALTY * self.biases.dot(self.biases)
        for name, weights in self.network.named_parameters():
            total = total + (1 if name == "embeddings" else _MATRIX_PENALTY) * weights.flatten().dot(weights.flatten())
        return total


def predict_masked_ratings(predictor: RatingPredictor, task: RatingTask, batch: Tensor, edge_count: int) -> Tensor:
    """Predict the targets in `batch`. The first `edge_count` are edges, which are masked to prevent leakage."""
    vectors, biases = predictor(task.links.mask_edges(batch[:edge_count]))
    users, items = (nodes.index_select(0, batch) for nodes in task.pairs)
    offsets: Tensor = biases.index_select(0, users) + biases.index_select(0, items)
    return compute_pair_products(vectors, users, items) + offsets


def train_rating_model(
    network: nn.Module, task: RatingTask, settings: GNNSettings, graph: Graph, context: FitContext
) -> FitResult:
    training = settings.resolve_auto_values("rating")
    predictor = RatingPredictor(network, task.biases, training.dim).to(graph.device)
    full_graph = task.links.scale_weights(1 - 1 / settings.folds)  # the same expected weight as in training
    held_out = context.validation.ratings if context.validation else None
    ensemble = SnapshotEnsemble(graph, held_out, training)
    squared_errors, errors = torch.zeros_like(task.targets), []

    def iterate_epoch_losses() -> Iterator[Tensor]:
        for batch, edge_count in task.sample_folds(settings.folds):
            predictions = predict_masked_ratings(predictor, task, batch, edge_count)
            squares = (predictions - task.targets.index_select(0, batch)).square()
            squared_errors.index_copy_(0, batch, squares.detach())
            error = settings.folds * squares.dot(task.target_weights.index_select(0, batch))
            yield (error + settings.shrinkage * predictor.compute_penalty()) / len(task.observed_indices)
        errors.append(squared_errors.index_select(0, task.observed_indices).mean() * task.rating_std**2)
        if ensemble.is_snapshot_due(len(errors)):
            with torch.no_grad():
                ensemble.add_snapshot(task.build_scorer(*predictor.eval()(full_graph)))

    trained = train_network(
        predictor,
        iterate_epoch_losses,
        training,
        compute_metric=ensemble.compute_rmse if held_out else None,
        lower_is_better=True,
        stop_after=context.selected_hyperparameters.get("epochs"),
        decay=False,
    )
    # The history reports the mean squared error without the penalty, on the original rating scale.
    history = [step._replace(loss=float(error)) for step, error in zip(trained.history, errors, strict=True)]
    return FitResult(ensemble.average_snapshots(trained.epochs), {"epochs": trained.epochs}, history)
