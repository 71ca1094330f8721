"""TF-IDF vectors of the catalogue's attributes."""

import re
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recpipe.core.dataset import NO_VALUE, Dataset, ItemAttribute
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix

_VALUE_SEPARATOR = "|"
# A word, or one character of the scripts that are written without spaces (kana and Han).
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_QUANTILE_COUNTS = (4, 16)


class ItemTokens(NamedTuple):
    vectors: SparseMatrix  # (items, tokens), with unit norm per item and attribute
    attributes: Tensor  # (tokens,) the index of each token's attribute


def build_item_tokens(dataset: Dataset) -> ItemTokens:
    """Return the vectors of the item features. A token of one item, or of every item, is dropped."""
    item_count, no_indices = dataset.item_count, dataset.graph.items[:0]
    rows, columns, values, attributes = [no_indices], [no_indices], [no_indices.float()], no_indices
    for index, attribute in enumerate(dataset.item_features.values()):
        matrix = _encode_tokens(attribute)
        item_counts = matrix.sum_columns()
        idf = (item_count / item_counts.clamp(min=1)).log() * (item_counts > 1)
        matrix = matrix.filter_entries(idf[matrix.columns] > 0).scale_entries(by_column=idf)
        rows.append(matrix.rows)
        columns.append((idf > 0).cumsum(0)[matrix.columns] - 1 + len(attributes))
        values.append(matrix.scale_entries(compute_safe_power(matrix.compute_row_norms(), -1)).values)
        attributes = torch.cat([attributes, no_indices.new_full((int((idf > 0).sum()),), index)])
    shape = item_count, len(attributes)
    return ItemTokens(
        SparseMatrix.from_coordinates(torch.cat(rows), torch.cat(columns), torch.cat(values), shape), attributes
    )


def _encode_tokens(attribute: ItemAttribute) -> SparseMatrix:
    """Return (items, tokens), with 1 where the item's value has the token."""
    token_indices: dict[str, int] = {}
    token_lists = [[], *_split_values(attribute)]  # row 0 is for the items without a value
    columns = [token_indices.setdefault(token, len(token_indices)) for tokens in token_lists for token in tokens]
    codes = attribute.codes
    offsets = codes.new_tensor([0, *map(len, token_lists)]).cumsum(0)
    ones = torch.ones(len(columns), device=codes.device)
    return SparseMatrix(offsets, codes.new_tensor(columns), ones, len(token_indices)).select_rows(codes + 1)


def _split_values(attribute: ItemAttribute) -> list[list[str]]:
    """Return the tokens of each distinct value: the quantiles of a number, the words of a text, or its labels."""
    texts: list[str] = attribute.values.ids.tolist()
    if attribute.kind == "number":
        numbers, codes = np.array(texts, dtype=float), attribute.codes[attribute.codes != NO_VALUE].cpu().numpy()
        shares = np.sort(numbers[codes]).searchsorted(numbers) / max(len(codes), 1)
        return [[f"{int(share * count)}/{count}" for count in _QUANTILE_COUNTS] for share in shares]
    if attribute.kind == "text":
        return [list(dict.fromkeys(_WORD.findall(text.casefold()))) for text in texts]
    return [list(dict.fromkeys(part.strip() for part in text.casefold().split(_VALUE_SEPARATOR))) for text in texts]
