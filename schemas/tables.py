"""The schema of each stage's tables, and the check that is applied when a table is written."""

import pyarrow as pa

from recpipe.schemas import events, model, results, search

TABLES: dict[str, dict[str, pa.Schema]] = {
    "ingest": {"interactions": events.EVENTS, "items": events.CATALOGUE, "attributes": events.ITEM_ATTRIBUTES},
    "validate": {"clean": events.CLEAN, "quarantine": events.QUARANTINE, "checks": events.CHECKS},
    "split": {"train": events.CLEAN, "valid": events.CLEAN, "test": events.CLEAN},
    "impute": {"imputed": model.IMPUTED},
    "graph": {
        "users": model.USERS,
        "items": model.ITEMS,
        "edges": model.EDGES,
        "weighting": search.WEIGHTING,
        "eigenvectors": model.EMBEDDINGS,
        "eigenvalues": model.EIGENVALUES,
    },
    "augment": {
        "added_edges": model.ADDED_EDGES,
        "drop_rates": model.DROP_RATES,
        "synthetic_nodes": model.SYNTHETIC_NODES,
    },
    "train": {
        "parameters": model.WEIGHTS,
        "curves": model.CURVES,
        "weights": model.WEIGHTS,
        "embeddings": model.EMBEDDINGS,
        "history": model.HISTORY,
        "smoothing": model.SMOOTHING,
        "events": events.CLEAN,
        "new_items": model.ITEMS,
    },
    "cluster": {
        "assignments": model.ASSIGNMENTS,
        "centres": model.CENTRES,
        "segments": model.SEGMENTS,
        "history": model.FITNESS,
        "correction": model.CORRECTION,
    },
    "evaluate": {
        "metrics": results.METRICS,
        "per_user": results.PER_USER,
        "lists": results.RECOMMENDATIONS,
        "rating_errors": results.RATING_ERRORS,
    },
    "export": {
        "recommendations": results.RECOMMENDATIONS,
        "similar_items": results.SIMILAR_ITEMS,
        "fallback": results.FALLBACK,
        "segments": model.SEGMENTS,
        "assignments": model.ASSIGNMENTS,
        "embeddings": results.NAMED_EMBEDDINGS,
        "items": events.CATALOGUE,
        "rules": results.RULES,
    },
}


def cast_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast `table` to `schema`, converting only offset widths. Raise `TypeError` on any other difference."""
    actual = [(field.name, _narrow_offsets(field.type)) for field in table.schema]
    expected = [(field.name, field.type) for field in schema]
    if actual != expected:
        raise TypeError(f"A table has the columns {actual}, but its schema is {expected}.")
    for field in schema:
        if not field.nullable and table[field.name].null_count:
            raise TypeError(f"The column {field.name} has nulls, but is not nullable in its schema.")
    return table.cast(schema)


def _narrow_offsets(type_: pa.DataType) -> pa.DataType:
    if pa.types.is_large_list(type_) or pa.types.is_fixed_size_list(type_) or pa.types.is_list(type_):
        return pa.list_(_narrow_offsets(type_.value_type))
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(type_, type_)
