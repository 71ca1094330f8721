"""Trains an encoder for ranking: selects the temperature, trains, then selects the popularity power."""

import copy
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from recpipe.base.run_warnings import logger
from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.scorer import EmbeddingScorer
from recpipe.kernels.pair_products import compute_pair_products
from recpipe.kernels.sparse import SparseMatrix
from recpipe.training.context import FitContext, FitResult, TrainingStep, hill_climb
from recpipe.training.encoder import Encoder
from recpipe.training.item_scale import ItemScale
from recpipe.training.loop import train_network
from recpipe.training.pairwise import TripleSampler, compute_pairwise_loss
from recpipe.training.settings import TrainingSettings
from recpipe.training.softmax import SoftmaxLoss

_TEMPERATURES = (0.035, 0.05, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.56)
_MAX_RETUNING_SCORES = 5e7  # above this many scores per validation check, the popularity power is tuned only once
_TRIAL_SHARE = 0.25  # of the epochs, for each temperature tried


def initialise_embeddings(dataset: Dataset, context: FitContext, dim: int) -> Tensor:
    """Return small random vectors, centred on `context.spectrum` if there is one, which saves most of the epochs."""
    noise = torch.randn(sum(dataset.graph.shape), dim, device=dataset.graph.device)
    return 0.01 * noise if context.spectrum is None else 0.1 * context.spectrum.get_embeddings(dim) + 1e-3 * noise


def train_ranking_model(
    encoder: Encoder, settings: TrainingSettings, dataset: Dataset, context: FitContext
) -> FitResult:
    graph, validation = dataset.graph, context.validation
    compute_losses = build_objective(encoder, settings, graph.positive_matrix)
    history: list[TrainingStep] = []

    tunes_power = validation is not None and settings.popularity_power == "auto"
    scale = ItemScale.from_settings(settings, context.selected_hyperparameters)

    def compute_validation_ndcg() -> float:
        """Return the validation NDCG. The best popularity power drifts, so it is retuned if that is cheap."""
        nonlocal scale
        assert validation
        scorer = build_embedding_scorer(encoder, graph)
        if tunes_power and len(validation.users) * graph.item_count <= _MAX_RETUNING_SCORES:
            scale, ndcg = scale.tune_popularity_power(scorer, validation)
            return ndcg
        return validation.compute_ndcg(scale.scale_items(scorer, graph))

    temperature = context.selected_hyperparameters.get(
        "temperature", settings.temperature if settings.loss == "softmax" else None
    )
    if temperature == "auto":
        start = copy.deepcopy(encoder.state_dict())
        trial_settings = settings.model_copy(update={"epochs": max(1, round(settings.epochs * _TRIAL_SHARE))})

        def try_temperature(value: float) -> float:
            steps = train_network(
                encoder, lambda: compute_losses(value), trial_settings, trial=f"temperature {value}"
            ).history
            ndcg = compute_validation_ndcg()
            history.extend([*steps[:-1], steps[-1]._replace(validation=ndcg)])
            encoder.load_state_dict(start)
            return ndcg

        # Smaller graphs need a higher temperature. The initial value only reduces the number of trials.
        temperature = hill_climb(
            _TEMPERATURES, max(60 / len(graph.positive_matrix.values) ** 0.5, 0.1), try_temperature
        )

    trained = train_network(
        encoder,
        lambda: compute_losses(temperature),
        settings,
        compute_metric=compute_validation_ndcg if validation else None,
        tolerance=validation.noise if validation else 0.0,
        stop_after=context.selected_hyperparameters.get("epochs"),
    )
    scorer = build_embedding_scorer(encoder, graph)
    if tunes_power and validation:
        scale, _ = scale.tune_popularity_power(scorer, validation)
    hyperparameters = {"epochs": trained.epochs, "temperature": temperature, "popularity_power": scale.popularity_power}
    return FitResult(
        scale.scale_items(scorer, graph), hyperparameters, history + trained.history, parameters=encoder.state_dict()
    )


@torch.no_grad()
def build_embedding_scorer(encoder: Encoder, graph: Graph) -> EmbeddingScorer:
    return EmbeddingScorer(*encoder().detach().split(graph.shape))


def build_objective(
    encoder: Encoder, settings: TrainingSettings, positive_matrix: SparseMatrix, max_positive_share: float = 0.0
) -> Callable[[float], Iterator[Tensor]]:
    """Return a function from the temperature to one epoch's losses.

    Each negative is interpolated towards the positive item by a random share up to `max_positive_share`. Scores are
    linear in the item vector, so this scales the margin between the two by 1 minus that share.
    """

    def sample_margin_scales(size: int) -> Tensor | None:
        return (
            1 - max_positive_share * torch.rand(size, device=positive_matrix.values.device)
            if max_positive_share
            else None
        )

    if settings.loss == "softmax":
        negatives = 256 if settings.negatives == "auto" else settings.negatives
        softmax = SoftmaxLoss(positive_matrix, negatives, settings.user_balance)
        # The temperature was selected for unscaled margins, so it is multiplied by their mean scale.
        return lambda temperature: iter(
            [
                softmax(
                    encoder(),
                    temperature * (1 - max_positive_share / 2),
                    sample_margin_scales(positive_matrix.shape[0]),
                )
                + encoder.compute_penalty()
            ]
        )

    triples = TripleSampler(positive_matrix, settings.user_balance)
    if triples.users_without_negatives:
        logger.warning(
            "%d users have no negative item, so they are excluded from the loss.", triples.users_without_negatives
        )

    def iterate_pairwise_losses(_: float) -> Iterator[Tensor]:
        for users, positive_items, negative_items in triples.iterate_batches(
            *settings.get_batch_sizes(len(positive_matrix.values))
        ):
            embeddings, items = encoder(), torch.stack([positive_items, negative_items]) + positive_matrix.shape[0]
            positive, negative = compute_pair_products(embeddings, users, items)
            if (margin_scales := sample_margin_scales(len(users))) is not None:
                negative = positive.lerp(negative, margin_scales)
            nodes = torch.cat([users, items.flatten()])
            node_counts = embeddings.new_zeros(len(embeddings)).index_add_(0, nodes, embeddings.new_ones(len(nodes)))
            yield (
                compute_pairwise_loss(positive, negative, settings.loss == "adaptive")
                + encoder.compute_penalty()
                + settings.regularisation
                * encoder.get_regularised_embeddings(embeddings).square().sum(1).dot(node_counts)
                / len(users)
            )

    return iterate_pairwise_losses
