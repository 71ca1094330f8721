"""Weighted matrix factorisation by the `implicit` library, as a reference model under the same evaluation."""

import torch
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from recpipe.base.progress import track_progress
from recpipe.core.dataset import Dataset
from recpipe.core.scorer import EmbeddingScorer
from recpipe.models.als.settings import ALSSettings
from recpipe.training.context import FitContext, FitResult


def fit_model(settings: ALSSettings, dataset: Dataset, context: FitContext) -> FitResult:
    positives = dataset.graph.positive_matrix
    matrix = csr_matrix(
        tuple(part.cpu().numpy() for part in (positives.values, positives.columns, positives.offsets)), positives.shape
    )
    # implicit has its own thread pool, which a multithreaded BLAS would oversubscribe.
    with threadpool_limits(1, "blas"), track_progress(settings.name, settings.iterations) as advance:
        model = AlternatingLeastSquares(
            factors=settings.factors,
            regularization=settings.regularisation,
            alpha=settings.alpha,
            iterations=settings.iterations,
            use_gpu=False,
            random_state=int(torch.randint(2**31, ())),
        )
        model.fit(matrix, show_progress=False, callback=lambda *_: advance())
    factors = (torch.from_numpy(side).to(dataset.graph.device) for side in (model.user_factors, model.item_factors))
    return FitResult(EmbeddingScorer(*factors))
