"""Bootstrap intervals over users."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

_RESAMPLES = 1000
_BLOCK_DRAWS = 2**22


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # of the 95% interval
    high: float | None = None


def bootstrap_ratios(ratios: Mapping[str, tuple[Tensor, Tensor]]) -> dict[str, Estimate]:
    """Estimate each ratio of two sums over users. A ratio whose denominator is 0 is omitted."""
    ratios = {name: ratio for name, ratio in ratios.items() if ratio[1].sum() > 0}
    if not ratios:
        return {}
    terms = torch.stack([part.cpu().double() for ratio in ratios.values() for part in ratio], 1)
    user_count, generator = len(terms), torch.Generator().manual_seed(0)
    float32_terms, totals = terms.float(), []
    for block in torch.arange(_RESAMPLES).split(max(1, _BLOCK_DRAWS // user_count)):
        samples = torch.randint(user_count, (len(block), user_count), generator=generator)
        totals.append(torch.zeros(samples.shape).scatter_add_(1, samples, torch.ones(samples.shape)) @ float32_terms)
    resampled, full_totals = torch.cat(totals).double(), terms.sum(0)
    bounds = (resampled[:, 0::2] / resampled[:, 1::2]).nanquantile(resampled.new_tensor([0.025, 0.975]), dim=0)
    rows = torch.cat([(full_totals[0::2] / full_totals[1::2])[None], bounds]).T.tolist()
    return {name: Estimate(*row) for name, row in zip(ratios, rows, strict=True)}
