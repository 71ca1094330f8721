"""Graphs, spectra and scorers as tables, and back. Nothing is pickled."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from torch import Tensor

from recpipe.core.graph import Graph
from recpipe.core.scorer import Scorer
from recpipe.data.edges import IdMaps
from recpipe.data.outliers import subsample_outlier_users
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.spectrum import Spectrum
from recpipe.models.registry import MODELS
from recpipe.schemas.model import WEIGHTS
from recpipe.schemas.stage_results import FitRecipe, SpectrumResult, TrainResult
from recpipe.serialization.format1 import upgrade_scorer
from recpipe.serialization.weights import read_weights
from recpipe.store.artifact import Artifact
from recpipe.store.parquet import read_arrow_table

SIDES = ("user", "item")
_ROW_BYTES = 2**24
_VECTORS = ("user_vectors", "item_vectors")  # fields with these names go in the readable table of embeddings
_CSR = ("offsets", "columns", "values")


def to_tensor(column: pl.Series, device: torch.device) -> Tensor:
    """Nulls become NaN, and indices 64 bits wide so that their products cannot overflow."""
    column = column.cast(pl.Int64) if column.dtype.is_integer() else column
    return torch.from_numpy(column.to_numpy(writable=True)).to(device)


def build_graph(edges: pl.DataFrame, ids: IdMaps, device: torch.device) -> Graph:
    edges = subsample_outlier_users(edges)
    names = ["user_index", "item_index", "weight", "rating", "liked"]
    if "age" in edges and edges["age"].count():
        names.append("age")
    graph = Graph(len(ids.users), len(ids.items), *(to_tensor(edges[name], device) for name in names))
    if "is_target" in edges and edges["is_target"].count():
        return replace(
            graph, is_target=to_tensor(edges["is_target"], device), is_seen=to_tensor(edges["is_seen"], device)
        )
    return graph


def load_ids(artifact: Artifact) -> IdMaps:
    return IdMaps(artifact.read_table("users")["user"], artifact.read_table("items")["item"])


def load_graph(artifact: Artifact, device: torch.device) -> tuple[IdMaps, Graph]:
    ids = load_ids(artifact)
    return ids, build_graph(artifact.read_table("edges"), ids, device)


def serialize_vectors(users: Tensor, items: Tensor, index: str = "index") -> pa.Table:
    def serialize_side(name: str, vectors: Tensor) -> pa.Table:
        rows = pa.FixedSizeListArray.from_arrays(vectors.cpu().contiguous().numpy().ravel(), vectors.shape[1])
        return pa.table({"side": pa.repeat(name, len(rows)), index: np.arange(len(rows), dtype="i4"), "vector": rows})

    return pa.concat_tables([serialize_side(SIDES[0], users), serialize_side(SIDES[1], items)])


def load_vectors(artifact: Artifact, table: str, device: torch.device) -> tuple[Tensor, Tensor]:
    rows = read_arrow_table(artifact.get_parquet_source(table))
    values = np.concatenate([chunk.flatten().to_numpy() for chunk in rows["vector"].chunks])
    vectors = torch.from_numpy(values).view(len(rows), -1).to(device)
    user_count = int((pl.Series(rows["side"]) == SIDES[0]).sum())
    return vectors[:user_count], vectors[user_count:]


def serialize_spectrum(spectrum: Spectrum) -> dict[str, pa.Table]:
    return {
        "eigenvectors": serialize_vectors(spectrum.users, spectrum.items),
        "eigenvalues": pa.table({"value": spectrum.values.cpu().numpy()}),
    }


def load_spectrum(artifact: Artifact, device: torch.device) -> Spectrum:
    values = to_tensor(artifact.read_table("eigenvalues")["value"], device)
    return Spectrum(
        *load_vectors(artifact, "eigenvectors", device), values, artifact.get_result(SpectrumResult).damping
    )


def serialize_arrays(arrays: Mapping[str, Tensor]) -> pa.Table:
    return pa.concat_tables([WEIGHTS.empty_table(), *(_serialize_array(*entry) for entry in arrays.items())])


def load_arrays(artifact: Artifact, table: str, device: torch.device) -> dict[str, Tensor]:
    return {
        name: torch.from_numpy(array).to(device) for name, array in read_weights(artifact.scan_table(table)).items()
    }


def serialize_scorer(scorer: Scorer) -> tuple[dict[str, pa.Table], dict[str, Any]]:
    """Return the tables of the scorer's arrays, and a JSON description of its other fields."""
    arrays: dict[str, Tensor] = {}
    description, tables = _serialize_scorer(scorer, "", arrays), {}
    if all(name in arrays and arrays[name].numel() for name in _VECTORS):
        tables["embeddings"] = serialize_vectors(arrays.pop(_VECTORS[0]), arrays.pop(_VECTORS[1]))
    tables["weights"] = serialize_arrays(arrays)
    return tables, description


def load_scorer(train: Artifact, graph: Graph) -> Scorer:
    """Return the scorer in `train`, on the device of `graph`, which is the graph that it was fitted on."""
    arrays = load_arrays(train, "weights", graph.device)
    if train.has_table("embeddings"):
        arrays |= zip(_VECTORS, load_vectors(train, "embeddings", graph.device), strict=True)
    result = train.get_result(TrainResult)
    description = upgrade_scorer(result.scorer, arrays, graph.positive_matrix)
    if not _has_registered_kinds(description):  # importing a model can take seconds
        _import_models(result)
    return _deserialize_scorer(description, "", arrays)


def _has_registered_kinds(description: Mapping[str, Any]) -> bool:
    groups = (nested if isinstance(nested, list) else [nested] for nested in description["scorers"].values())
    return description["kind"] in Scorer.kinds and all(all(map(_has_registered_kinds, group)) for group in groups)


def _import_models(recipe: FitRecipe) -> None:
    """A kind of scorer is registered when the module of its model is imported."""
    MODELS[recipe.model].import_implementation()
    for dependency in recipe.dependencies:
        _import_models(dependency)


def _serialize_scorer(scorer: Scorer, prefix: str, arrays: dict[str, Tensor]) -> dict[str, Any]:
    """Add the arrays of `scorer` to `arrays`. A nested scorer's are named by path, as in `members/0/weights`."""
    description: dict[str, Any] = {"kind": scorer.kind, "values": {}, "widths": {}, "scorers": {}}
    for name in (field.name for field in fields(scorer)):  # type: ignore[arg-type]
        match part := getattr(scorer, name):
            case Tensor():
                arrays[prefix + name] = part
            case SparseMatrix():
                arrays |= {f"{prefix}{name}.{array}": getattr(part, array) for array in _CSR}
                description["widths"][name] = part.width
            case Scorer():
                description["scorers"][name] = _serialize_scorer(part, f"{prefix}{name}/", arrays)
            case [Scorer(), *_]:
                nested = [
                    _serialize_scorer(member, f"{prefix}{name}/{position}/", arrays)
                    for position, member in enumerate(part)
                ]
                description["scorers"][name] = nested
            case _:
                description["values"][name] = part
    return description


def _deserialize_scorer(description: Mapping[str, Any], prefix: str, arrays: Mapping[str, Tensor]) -> Scorer:
    kind, parts = Scorer.kinds[description["kind"]], dict(description["values"])
    parts |= {field.name: arrays[prefix + field.name] for field in fields(kind) if prefix + field.name in arrays}  # type: ignore[arg-type]
    for name, width in description["widths"].items():
        offsets, columns, values = (arrays[f"{prefix}{name}.{array}"] for array in _CSR)
        parts[name] = SparseMatrix(offsets, columns, values, width)
    for name, nested in description["scorers"].items():
        if isinstance(nested, list):
            parts[name] = tuple(
                _deserialize_scorer(member, f"{prefix}{name}/{position}/", arrays)
                for position, member in enumerate(nested)
            )
        else:
            parts[name] = _deserialize_scorer(nested, f"{prefix}{name}/", arrays)
    return kind(**parts)


def _serialize_array(name: str, array: Tensor) -> pa.Table:
    values = array.detach().cpu().contiguous().numpy()
    data = values.reshape(-1).view("u1")
    rows = []
    for start in range(0, max(len(data), 1), _ROW_BYTES):
        chunk = data[start : start + _ROW_BYTES]
        buffers = [None, pa.py_buffer(np.array([0, len(chunk)], "i4")), pa.py_buffer(chunk)]  # no copy
        blob = pa.Array.from_buffers(pa.binary(), 1, buffers)
        rows.append(pa.table([[name], [values.dtype.name], [values.shape], blob], schema=WEIGHTS))
    return pa.concat_tables(rows)
