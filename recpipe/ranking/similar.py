"""Similar items: a cosine, shrunk towards 0 where few users like both items."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recpipe.core.dataset import Dataset
from recpipe.core.query import Query
from recpipe.core.scorer import EmbeddingScorer, Scorer
from recpipe.kernels.neighbours import DenseAddend, find_top_product_entries
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.top_k import NO_ITEM, RankedLists, select_top_k
from recpipe.ranking.visitors import build_single_item_query

_SHRINKAGE = 5.0


def find_similar_items(scorer: Scorer, dataset: Dataset, k: int, eligible_mask: Tensor) -> RankedLists:
    """Return each eligible item's `k` nearest eligible items; the rows of other items are empty.

    The score is the cosine of the scorer's item vectors or, if it has none, of the items' users, times
    (n - 1) / (n - 1 + `_SHRINKAGE`) for n shared users. For n below 2 that factor is a small positive constant, so
    those pairs only fill the end of a list. An item with neither users nor a vector gets the list of a visitor whose
    history is that item.
    """
    items = eligible_mask.nonzero().squeeze(1)
    rows, k = torch.arange(len(items), device=items.device), min(k, len(items))
    diagonal, column_mask = (
        SparseMatrix.from_coordinates(rows, rows, None, (len(rows), len(rows))),
        eligible_mask[items],
    )
    item_users = dataset.positive_matrix.T.select_rows(items)
    item_users = item_users.scale_entries(compute_safe_power(item_users.compute_row_norms(), -1))
    addend = None
    if vectors := scorer.get_embeddings():
        unit_vectors = normalize(vectors[1][items])
        # A pair without support can reach the top k only if it is in the top k by cosine alone.
        nearest = select_top_k(
            EmbeddingScorer(unit_vectors, unit_vectors), Query.from_indices(rows), k, column_mask, diagonal
        )
        addend = DenseAddend(unit_vectors, unit_vectors, nearest.items)
    columns, scores = find_top_product_entries(
        item_users, item_users.T, k, column_mask, diagonal, addend, shrinkage=_SHRINKAGE
    )
    lists = RankedLists(
        rows.new_full((dataset.item_count, k), NO_ITEM), scores.new_full((dataset.item_count, k), -torch.inf)
    )
    lists.items[items] = items[columns].where(scores > 0, NO_ITEM)
    lists.scores[items] = scores.where(scores > 0, -torch.inf)
    new_items = items[dataset.popularity[items] == 0]
    if len(new_items) and not vectors and (model := scorer.get_visitor_model()):
        query = build_single_item_query(dataset, new_items)
        lists.items[new_items], lists.scores[new_items] = select_top_k(
            model.scorer, query, k, eligible_mask, query.history
        )
    return lists
