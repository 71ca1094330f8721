"""Cost estimates, and the rejection of models that exceed the resource limits."""

import pytest

from recpipe.base.errors import UsageError
from recpipe.models.registry import MODELS, parse_model_settings
from recpipe.search.resource_limits import ResourceLimits
from recpipe.training.costs import GraphSize

LARGE_GRAPH = GraphSize(1_000_000, 100_000, 17_000_000, 700_000_000, 30_000_000_000)
LIMITS = ResourceLimits(memory=12e9, seconds=24 * 3600, cores=2)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"auto"}))
def test_every_cost_estimate_grows_with_the_graph(name):
    for task in MODELS[name].tasks:
        small, large = (
            parse_model_settings(name).estimate_cost(size, task)
            for size in (GraphSize(*(n // 10 for n in LARGE_GRAPH)), LARGE_GRAPH)
        )
        assert 0 < small.memory < large.memory < float("inf")
        assert 0 < small.work < large.work < float("inf")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("ease", "model.max_items is 25,000"),
        ({"name": "ease", "max_items": 10**6}, r"needs about 12\d.\d\d GB, and limits.memory_gb is 12(?=\. Use)"),
        ({"name": "blend", "members": ["als", "ease"]}, "model.max_items"),
        ({"name": "lgcf", "backbone": {"name": "lightgcn", "dim": 1024}}, "limits.memory_gb"),
        ({"name": "lightgcn", "loss": "bpr", "batch_size": 2048}, r"would take about \d+ days, and limits.hours is 24"),
    ],
)
def test_limit_error_names_the_limit_and_a_feasible_model(model, reason):
    with pytest.raises(UsageError, match=rf"100,000 items.*{reason}.*Use --model lightgcn \(about \d+ min and"):
        LIMITS.enforce_limits(parse_model_settings(model), LARGE_GRAPH, "ranking")


def test_limit_error_suggests_only_feasible_models():
    with pytest.raises(UsageError, match=r"Use --model item-knn --set task=ranking \([^)]*\) or --model popular"):
        ResourceLimits(4.5e9, 1e9, 2).enforce_limits(parse_model_settings("lightgcn"), LARGE_GRAPH, "ranking")


def test_time_estimate_decreases_with_cores_and_does_not_apply_to_a_gpu():
    model = parse_model_settings("lightgcn")
    seconds = 0.4 * model.estimate_cost(LARGE_GRAPH, "ranking").work
    assert [
        not ResourceLimits(1e12, seconds, cores).find_limit_violation(model, LARGE_GRAPH, "ranking")
        for cores in (2, 16, None)
    ] == [0, 1, 1]
