"""The over-smoothing diagnostic: as layers make node vectors similar, the variance of their cosines falls."""

from torch import Tensor

_MAX_ROWS = 50_000


def compute_cosine_moments(vectors: Tensor) -> tuple[float, float]:
    """Return the mean and variance of the cosine over all distinct pairs of non-zero rows, without forming the pairs.

    Above _MAX_ROWS rows, an evenly spaced sample is used.
    """
    vectors = vectors[:: len(vectors) // _MAX_ROWS + 1].double()
    norms = vectors.norm(dim=1)
    unit_vectors = vectors[norms > 0] / norms[norms > 0, None]
    count = len(unit_vectors)
    pair_count = max(count * (count - 1), 1)
    mean = (float(unit_vectors.sum(0).square().sum()) - count) / pair_count
    return mean, (float((unit_vectors.T @ unit_vectors).square().sum()) - count) / pair_count - mean**2
