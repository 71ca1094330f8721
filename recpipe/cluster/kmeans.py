"""Batched k-means over several sets of centres. Points are (N, D); centres are (sets, C, D)."""

from collections.abc import Iterator

import torch
from torch import Tensor

_BLOCK_DISTANCES = 2**22
_MAX_STEPS, _STEPS_PER_CHECK = 100, 4  # each convergence check is a host synchronisation
_TOLERANCE = 1e-5


def find_nearest_centres(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Return each point's squared distance to its nearest centre, and that centre's index; both are (sets, N)."""
    minima = [block.min(1) for block in _iterate_partial_distances(points, centres)]
    return _add_point_norms([minimum.values for minimum in minima], points), torch.cat(
        [minimum.indices for minimum in minima], 1
    )


def compute_min_distances(points: Tensor, centres: Tensor) -> Tensor:
    """Return the squared distances of `find_nearest_centres` without the indices, about ten times faster."""
    return _add_point_norms([block.amin(1) for block in _iterate_partial_distances(points, centres)], points)


def _iterate_partial_distances(points: Tensor, centres: Tensor) -> Iterator[Tensor]:
    """Yield (sets, C, block) squared distances, minus the points' squared norms."""
    flat_centres = centres.flatten(0, 1)
    squared_norms = flat_centres.square().sum(1, keepdim=True)
    for block in points.split(max(1, _BLOCK_DISTANCES // len(flat_centres))):
        yield torch.addmm(squared_norms, flat_centres, block.T, alpha=-2).unflatten(0, centres.shape[:2])


def _add_point_norms(partial_distances: list[Tensor], points: Tensor) -> Tensor:
    return torch.cat(partial_distances, 1).add_(points.norm(dim=1).square()).clamp_min_(0)


def update_centres(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Move each centre to the mean of its points. Also return each set's sum of squared errors before the update."""
    distance, labels = find_nearest_centres(points, centres)
    set_count, count, _ = centres.shape
    membership = points.new_zeros(len(points), set_count, count).scatter_(2, labels.T[:, :, None], 1.0).flatten(1)
    sizes = points.new_zeros(set_count, count).scatter_add_(1, labels, torch.ones_like(distance)).flatten()
    means = (membership.T @ points / sizes.clamp(min=1)[:, None]).view_as(centres)
    return means.where(
        sizes.view(set_count, count, 1) > 0, sample_distant_points(points, distance, count)
    ), distance.sum(1)


def sample_distant_points(points: Tensor, distance: Tensor, count: int = 1) -> Tensor:
    """Sample (sets, `count`, D) points, with probability proportional to the (sets, N) squared `distance`."""
    cumulative = (distance + 1e-20).cumsum(1)
    draws = torch.rand(len(cumulative), count, device=points.device) * cumulative[:, -1:]
    return points[torch.searchsorted(cumulative, draws).clamp_(max=len(points) - 1)]


def seed_centres(points: Tensor, count: int, set_count: int) -> Tensor:
    """Return (`set_count`, `count`, D) centres by k-means++ initialisation."""
    distance = points.new_ones(set_count, len(points))
    centres = []
    for centre_index in range(count):
        centres.append(sample_distant_points(points, distance))
        new_distance = compute_min_distances(points, centres[-1])
        distance = torch.minimum(distance, new_distance) if centre_index else new_distance
    return torch.cat(centres, 1)


def run_kmeans(points: Tensor, centres: Tensor) -> Tensor:
    """Run Lloyd's algorithm from one (C, D) set of `centres` until it converges or reaches `_MAX_STEPS`."""
    centres, last_sse = centres[None], torch.inf
    for _ in range(_MAX_STEPS // _STEPS_PER_CHECK):
        for _ in range(_STEPS_PER_CHECK):
            centres, sse = update_centres(points, centres)
        previous_sse, last_sse = last_sse, float(sse)
        if last_sse >= previous_sse * (1 - _STEPS_PER_CHECK * _TOLERANCE):
            break
    return centres[0]
