"""Item rules and category caps."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch

from recpipe.base.errors import TrainingError, UsageError
from recpipe.config.load import load_settings, parse_assignments
from recpipe.core.scorer import FunctionScorer
from recpipe.ranking.settings import ListRules
from recpipe.ranking.top_k import NO_ITEM, CategoryCap, select_top_k
from recpipe.release.item_rules import evaluate_item_rules
from tests.support import make_graph, make_query


@pytest.mark.parametrize("seed", range(30))
def test_capped_lists_equal_a_greedy_scan_of_the_full_ranking(seed):
    rng = np.random.default_rng(seed)
    item_count, k, max_per_category = int(rng.choice([5, 60, 900])), int(rng.integers(1, 12)), int(rng.integers(1, 4))
    categories = rng.integers(seed % 2, rng.integers(2, 9), item_count)
    scores = rng.integers(0, 6, (9, item_count)) + 10.0 * categories * (
        seed % 3 == 0
    )  # ties; whole categories rank first
    eligible_mask, seen = rng.random(item_count) < 0.8, rng.random(scores.shape) < 0.2
    scorer = FunctionScorer(lambda query: torch.tensor(scores).float()[query.rows])
    cap = CategoryCap(torch.tensor(categories), max_per_category)
    lists = select_top_k(
        scorer,
        make_query(torch.arange(9)),
        k,
        torch.tensor(eligible_mask),
        make_graph(seen).seen_matrix,
        block_size=4,
        cap=cap,
    )
    for user, actual in enumerate(lists.items.tolist()):
        expected, category_counts = [], Counter()
        for item in np.argsort(-scores[user], kind="stable"):
            if (
                eligible_mask[item]
                and not seen[user, item]
                and (not categories[item] or category_counts[categories[item]] < max_per_category)
            ):
                expected.append(item)
                category_counts[categories[item]] += 1
        assert [item for item in actual if item != NO_ITEM] == expected[:k]


def test_nan_scores_raise_with_a_category_cap():
    scorer, cap = (
        FunctionScorer(lambda query: torch.full((len(query), 9), torch.nan)),
        CategoryCap(torch.ones(9).long(), 1),
    )
    with pytest.raises(TrainingError):
        select_top_k(scorer, make_query(torch.arange(2)), 3, torch.ones(9, dtype=torch.bool), cap=cap)


def test_block_overrides_allow_and_null_availability_excludes_no_item():
    catalogue = pl.DataFrame({"item": list("dcba"), "category": "x", "available": [None, True, False, True]})
    item_rules = evaluate_item_rules(pl.Series(list("abcde")), catalogue, ListRules(block=["a"], allow=list("abde")))
    assert item_rules["barred"].to_list() == ["blocked", "unavailable", "not allowed", None, None]
    assert item_rules["category"].to_list() == ["x"] * 4 + [None]


def test_ids_in_settings_are_preserved_verbatim_or_rejected(tmp_path):
    (config := tmp_path / "recpipe.yaml").write_text("export: {block: [007, 0123, 17850, 85123A, 1_2]}")
    assert load_settings(config).export.block == ["007", "0123", "17850", "1_2", "85123A"]
    assert load_settings(None, parse_assignments(["export.allow=010"])).export.allow == ["010"]
    with pytest.raises(UsageError, match="quotes"):
        load_settings(None, parse_assignments(["export.block=[1.50]"]))
