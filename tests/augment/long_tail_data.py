"""A synthetic interaction matrix with a learnable long tail."""

import numpy as np


def make_long_tail_matrix(seed=0, users=300, items=200, cluster_count=25):
    """Return a matrix in which all users sample the first 20% of the items, and each samples one tail cluster."""
    rng, item = np.random.default_rng(seed), np.arange(items)
    is_same_cluster = np.arange(users)[:, None] % cluster_count == item % cluster_count
    return (
        rng.random((users, items)) < np.where(item < items // 5, 0.25, np.where(is_same_cluster, 0.4, 0.003))
    ).astype(float)
