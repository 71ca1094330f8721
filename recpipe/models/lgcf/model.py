"""LGCF: reranks a backbone's candidates by the structure of each pair's enclosing subgraph.

Wang et al., "Localized Graph Collaborative Filtering", 2021, arXiv:2108.04475.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils import parameters_to_vector

from recpipe.base.errors import UsageError
from recpipe.base.progress import log_progress
from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.scorer import EmbeddingScorer, Scorer
from recpipe.evaluation.validation import Validation
from recpipe.kernels.threads import map_batches
from recpipe.models.lgcf.head import Candidates, fit_head
from recpipe.models.lgcf.network import SubgraphNetwork, SubgraphScorer
from recpipe.models.lgcf.settings import LGCFSettings
from recpipe.models.lgcf.subgraphs import SubgraphExtractor, Subgraphs
from recpipe.ranking.rerank import Reranker
from recpipe.training.context import FitContext, FitResult, Hyperparameters, TrainingStep
from recpipe.training.loop import train_network
from recpipe.training.pairwise import TripleSampler, compute_pairwise_loss
from recpipe.training.settings import TrainingSettings

_MAX_AXIS_COUNT = 64  # principal axes of the backbone that `emb` weights individually
_USER_BALANCE = 0.5


def fit_model(settings: LGCFSettings, dataset: Dataset, context: FitContext) -> FitResult:
    """Fit LGCF. No weight depends on an id, so a refit reuses them all with its own graph and backbone."""
    (backbone,) = context.dependencies
    if type(backbone) is EmbeddingScorer:
        # A user vector's norm does not affect the ranking, but would change the backbone's relative weight.
        backbone = EmbeddingScorer(normalize(backbone.user_vectors), backbone.item_vectors)
    axes = _compute_principal_axes(backbone, settings) if settings.variant == "emb" else None
    extractor = SubgraphExtractor(dataset.graph.positive_matrix, settings.steps, settings.restart)
    mean_profile = extractor.compute_mean_profile() if settings.degrees else None

    def build_subgraph_scorer(hyperparameters: Hyperparameters) -> SubgraphScorer:
        weights, readout = (
            torch.tensor(hyperparameters[name], device=dataset.graph.device) for name in ("_network", "_readout")
        )
        walks = settings.steps, settings.restart, hyperparameters["_seed"]
        return SubgraphScorer(
            dataset.graph.positive_matrix, *walks, settings.dim, settings.layers, mean_profile, weights, readout
        )

    hyperparameters, history = dict(context.selected_hyperparameters), list[TrainingStep]()
    if not hyperparameters:
        hyperparameters, history = _train_subgraph_network(
            SubgraphNetwork(settings.dim, settings.layers, mean_profile), extractor, settings, dataset.graph
        )
        if context.validation and settings.variant != "plain" and settings.alpha == "auto":
            hyperparameters |= _fit_ensemble_weights(
                build_subgraph_scorer(hyperparameters), backbone, axes, context.validation
            )
            if hyperparameters["penalty"] is None:
                log_progress(
                    f"Reranking did not improve on {settings.backbone.name} on validation, so its order is kept."
                )
    scorer = build_subgraph_scorer(hyperparameters)
    if axes:
        weighted = axes.user_vectors * axes.user_vectors.new_tensor(hyperparameters["_axes"])
        scorer = replace(scorer, products=EmbeddingScorer(weighted, axes.item_vectors))
    return FitResult(
        Reranker(backbone, settings.candidates, scorer, hyperparameters["alpha"]), hyperparameters, history
    )


def _train_subgraph_network(
    network: SubgraphNetwork, extractor: SubgraphExtractor, settings: LGCFSettings, graph: Graph
) -> tuple[Hyperparameters, list[TrainingStep]]:
    """Train with BPR on the train edges. The network has no id embeddings, so it needs no early stopping."""
    model = nn.Sequential(network, readout := nn.Linear(network.width, 1, bias=False)).to(graph.device)
    nn.init.zeros_(readout.weight)
    triples = TripleSampler(graph.positive_matrix, _USER_BALANCE)
    pairs = min(settings.pairs, len(graph.positive_matrix.values)) if triples.has_triples else 0

    def extract_batch(batch: tuple[Tensor, Tensor, Tensor, int]) -> Subgraphs:
        """Mask the positive edge for the negative pair too; otherwise the user's degree would leak the label."""
        users, positives, negatives, seed = batch
        return extractor.extract_subgraphs(
            users.repeat(2), torch.cat([positives, negatives]), seed, hidden=positives.repeat(2)
        )

    def iterate_epoch_losses() -> Iterator[Tensor]:
        sizes = (min(settings.batch_size, pairs - start) for start in range(0, pairs, settings.batch_size))
        for subgraphs in map_batches(extract_batch, [(*triples.sample_triples(size), _draw_seed()) for size in sizes]):
            yield compute_pairwise_loss(*model(subgraphs).chunk(2))

    schedule = TrainingSettings(name=settings.name, epochs=settings.epochs, learning_rate=settings.learning_rate)
    history = train_network(model, iterate_epoch_losses, schedule).history
    hyperparameters = {
        "alpha": 0.0 if settings.alpha == "auto" else settings.alpha,
        "_seed": _draw_seed(),
        "_network": parameters_to_vector(network.parameters()).tolist(),
        "_readout": readout.weight[0].tolist(),
    }
    return hyperparameters, history


def _fit_ensemble_weights(
    subgraph_scorer: SubgraphScorer, backbone: Scorer, axes: EmbeddingScorer | None, validation: Validation
) -> Hyperparameters:
    """Fit the weights of the subgraph and backbone scores on validation; the backbone overfits the train edges.

    `emb` refits a weight for each network output. `ens` fits one for the subgraph score and one per profile term.
    """
    candidates = Candidates.from_scorer(backbone, validation)
    users, items = candidates.get_pairs()
    basis = torch.eye(len(subgraph_scorer.readout), device=users.device)
    if not axes:
        basis = torch.cat([subgraph_scorer.readout[:, None], basis[:, subgraph_scorer.dim :]], 1)
    features = subgraph_scorer.compute_readout(users, items, basis)
    if axes:
        features = torch.cat([features, axes.user_vectors[users] * axes.item_vectors[items]], 1)
    alpha, weights, penalty = fit_head(candidates, features)
    subgraph_weights, axis_weights = weights.tensor_split([basis.shape[1]])
    return {
        "alpha": alpha,
        "penalty": penalty,
        "_readout": (basis @ subgraph_weights).tolist(),
        "_axes": axis_weights.tolist(),
    }


def _compute_principal_axes(backbone: Scorer, settings: LGCFSettings) -> EmbeddingScorer:
    """Return the SVD of the backbone's scores. Its embedding basis is arbitrary, and differs in the refit."""
    if not isinstance(backbone, EmbeddingScorer):
        raise UsageError(
            f"The emb variant needs embeddings, and {settings.backbone.name} has none. "
            "Choose another model.backbone, or set model.variant to ens."
        )
    (users, user_part), (items, item_part) = map(torch.linalg.qr, backbone.get_embeddings())
    left, values, right = torch.linalg.svd(user_part @ item_part.T, full_matrices=False)
    padding = (
        0,
        min(backbone.user_vectors.shape[1], _MAX_AXIS_COUNT) - len(values),
    )  # the same width for a graph of any size
    return EmbeddingScorer(*(nn.functional.pad(side, padding) for side in (users @ left * values, items @ right.T)))


def _draw_seed() -> int:
    return int(torch.randint(2**52, ()))
