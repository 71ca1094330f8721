"""List lengths at which a metric is informative. A list that holds every candidate has a recall of 1 for any model."""

from torch import Tensor

from recpipe.kernels.sparse import SparseMatrix

_RANK_METRICS = ("ndcg", "map", "mrr")  # these depend on the order, so they also differ between exhaustive lists


def count_candidates(users: Tensor, eligible_mask: Tensor, seen: SparseMatrix | None) -> int:
    """Return the median over `users` of the number of eligible items that are not in `seen`."""
    eligible_count = int(eligible_mask.sum())
    if seen is None or not len(users):
        return eligible_count
    return eligible_count - int(seen.filter_entries(eligible_mask[seen.columns]).row_counts[users].median())


def limit_list_length(k: int, candidate_count: int) -> int:
    """Return `k`, or half of `candidate_count` if a list of `k` items would hold every candidate."""
    return k if k < candidate_count else max(candidate_count // 2, 1)


def is_informative(metric: str, candidate_count: int) -> bool:
    """Return whether `metric`, such as `tail_recall@20`, depends on the model with `candidate_count` candidates."""
    name, k = metric.split("@")
    return candidate_count > (1 if name.endswith(_RANK_METRICS) else int(k))
