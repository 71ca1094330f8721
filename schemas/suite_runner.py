"""Runs expectations with Great Expectations, which takes seconds to import."""

import warnings
from collections.abc import Sequence
from typing import Any

import polars as pl
from great_expectations import get_context
from great_expectations.core import ExpectationSuite
from great_expectations.data_context.types import base
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration


def run_suite(rows: pl.DataFrame, expectations: Sequence[dict[str, Any]]) -> list[Any]:
    """Return Great Expectations' results in the order of `expectations`, each of which has `type` and `kwargs`."""
    with warnings.catch_warnings(action="ignore"):
        domain_objects = [
            ExpectationConfiguration(**expectation, meta={"n": index}).to_domain_obj()
            for index, expectation in enumerate(expectations)
        ]
        batch = _create_batch_definition().get_batch({"dataframe": rows.to_pandas()})
        suite = ExpectationSuite("interactions", expectations=domain_objects)
        results = batch.validate(suite, result_format={"result_format": "BASIC", "partial_unexpected_count": 0})
    return sorted(results.results, key=lambda result: result.expectation_config.meta["n"])


def _create_batch_definition() -> Any:
    """Return a batch definition in a context that writes no files and shows no progress bars."""
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    source = get_context(project_config=config, mode="ephemeral").data_sources.add_pandas("log")
    return source.add_dataframe_asset("events").add_batch_definition_whole_dataframe("all")
