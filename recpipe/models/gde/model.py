"""GDE: embeddings confined to the ends of the graph's spectrum, so that one filter replaces all layers.

Peng et al., SIGIR 2022, arXiv:2204.11346. The filter P diag(g) P' is never formed: Z = P'E is trained directly.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from recpipe.core.dataset import Dataset
from recpipe.kernels.normalisation import normalise_by_degree
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.spectrum import compute_high_frequency_vectors
from recpipe.models.gde.settings import GDESettings
from recpipe.training.context import CurvePoint, FitContext, FitResult
from recpipe.training.costs import GraphSize
from recpipe.training.encoder import Encoder
from recpipe.training.ranking import train_ranking_model

_ATTENTION_WIDTH = 16


class SpectralSide(nn.Module):
    """The embeddings of users, or of items."""

    def __init__(self, vectors: Tensor, values: Tensor, settings: GDESettings) -> None:
        super().__init__()
        (nodes, rank), device = vectors.shape, vectors.device
        gain = _compute_gain(values, settings)
        # A typical row has norm 1 on any graph, so that one learning rate suits all graphs.
        features = vectors * (gain / gain.norm() * nodes**0.5)
        # High-frequency vectors depend on a random initialisation, so they are saved with the weights.
        self.features = nn.Buffer(features, persistent=settings.features in ("rough", "both"))
        self.dropout = settings.dropout
        initial_weights = 0.3 * torch.eye(rank, settings.dim, device=device) + 0.01 * torch.randn(
            rank, settings.dim, device=device
        )
        self.weights = nn.Parameter(initial_weights)
        self.has_attention = settings.weighting == "attention"
        if self.has_attention:
            self.query = nn.Parameter(torch.randn(settings.dim, _ATTENTION_WIDTH, device=device))
            self.keys = nn.Parameter(torch.zeros(_ATTENTION_WIDTH, rank, device=device))  # initially equal to `static`

    def forward(self) -> Tensor:
        features: Tensor = self.features
        embeddings: Tensor = features @ self.weights
        if self.has_attention:
            features = features * 2 * (embeddings @ self.query @ self.keys).sigmoid()
            embeddings = features @ self.weights
        if not (self.training and self.dropout):
            return embeddings
        # Noise with the mean and variance that dropping entries of the dense filter would have.
        keep_probability = 1 - self.dropout
        noise_scale = (
            features.detach().norm(dim=1, keepdim=True) * self.weights.detach().norm(dim=0) / len(features) ** 0.5
        )
        return (keep_probability * embeddings).addcmul(
            noise_scale, torch.randn_like(embeddings), value=(keep_probability * self.dropout) ** 0.5
        )


class GDE(Encoder):
    def __init__(self, users: SpectralSide, items: SpectralSide, shrinkage: float) -> None:
        super().__init__()
        self.users, self.items, self.shrinkage = users, items, shrinkage

    def forward(self) -> Tensor:
        return torch.cat([self.users(), self.items()])

    def compute_penalty(self) -> Tensor:
        return self.shrinkage * (self.users.weights.square().sum() + self.items.weights.square().sum())


def build_backbone(settings: GDESettings, dataset: Dataset, context: FitContext) -> tuple[GDE, GDESettings]:
    """Return the encoder and settings for the loss in `context.selected_hyperparameters`."""
    return _build_encoder(
        context.selected_hyperparameters["loss"], _select_side_spectra(settings, dataset, context), settings, dataset
    )


def fit_model(settings: GDESettings, dataset: Dataset, context: FitContext) -> FitResult:
    sides, positives = _select_side_spectra(settings, dataset, context), dataset.graph.positive_matrix
    curves = [
        CurvePoint("Filter weights", "eigenvalue (1 is smoothest)", "weight", name, *point)
        for name, (_, values) in zip(("users", "items"), sides, strict=True)
        for point in zip(values.tolist(), _compute_gain(values, settings).tolist(), strict=True)
    ]

    def fit_with_loss(loss: str) -> FitResult:
        fitted = train_ranking_model(*_build_encoder(loss, sides, settings, dataset), dataset, context)
        return replace(
            fitted, selected_hyperparameters={"loss": loss, **fitted.selected_hyperparameters}, curves=curves
        )

    losses = (
        (context.selected_hyperparameters["loss"],)
        if "loss" in context.selected_hyperparameters
        else settings.list_losses(GraphSize(*positives.shape, len(positives.values)))
    )
    if len(losses) == 1:
        return fit_with_loss(losses[0])
    assert context.validation
    fits = {loss: fit_with_loss(loss) for loss in losses}
    history = [step._replace(trial=f"{loss}, {step.trial}") for loss, result in fits.items() for step in result.history]
    bpr, softmax = (context.validation.compute_ndcg(result.scorer) for result in fits.values())
    # Small logs have noisy validation sets and usually favour BPR, so the softmax must exceed the noise.
    return replace(fits["softmax" if softmax > bpr * (1 + 2 * context.validation.noise) else "bpr"], history=history)


def _build_encoder(
    loss: str, sides: list[tuple[Tensor, Tensor]], settings: GDESettings, dataset: Dataset
) -> tuple[GDE, GDESettings]:
    loss_settings = settings.model_copy(update={"loss": loss})
    # For the scale-invariant softmax the penalty only bounds the norms; for the other losses it is a prior.
    shrinkage = settings.shrinkage * (0.002 if loss == "softmax" else 2 / len(dataset.graph.positive_matrix.values))
    users, items = (SpectralSide(*side, loss_settings) for side in sides)
    return GDE(users, items, shrinkage), loss_settings


def _compute_gain(values: Tensor, settings: GDESettings) -> Tensor:
    return (settings.beta * (values - 1)).exp()


def _select_side_spectra(settings: GDESettings, dataset: Dataset, context: FitContext) -> list[tuple[Tensor, Tensor]]:
    spectrum = context.spectrum
    assert spectrum
    matrix = normalise_by_degree(dataset.graph.positive_matrix, spectrum.damping)
    return [
        _select_eigenpairs(side, vectors, spectrum.values, settings)
        for side, vectors in ((matrix, spectrum.users), (matrix.T, spectrum.items))
    ]


def _select_eigenpairs(
    matrix: SparseMatrix, vectors: Tensor, values: Tensor, settings: GDESettings
) -> tuple[Tensor, Tensor]:
    """Return the selected eigenvectors of matrix × matrix', and their eigenvalues scaled to [0, 1].

    The second eigenvalue sets the scale. The first corresponds to popularity, and on a dense graph it is so much larger
    than the others that no single `beta` would suit both dense and sparse data.
    """
    columns = slice(settings.rank)
    if settings.features == "middle":
        columns = slice(min(settings.rank, len(values) - 1), None)
    parts = [(vectors[:, columns], values[columns])]
    if settings.features in ("rough", "both"):
        rough = compute_high_frequency_vectors(
            matrix, vectors[:, columns], float(values[columns][-1]), settings.rough_rank
        )
        # On a tiny graph the low-frequency vectors span the whole space, and `rough` is empty.
        parts = [rough] if settings.features == "rough" and len(rough[1]) else [*parts, rough]
    return torch.cat([part[0] for part in parts], 1), (torch.cat([part[1] for part in parts]) / values[:2].min()).clamp(
        max=1
    )
