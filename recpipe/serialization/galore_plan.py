"""GALORE's plan as tables of item ids, and back."""

import polars as pl
import torch
from torch import Tensor

from recpipe.augment.plan import AugmentationPlan, SyntheticItems
from recpipe.core.graph import Graph
from recpipe.data.edges import IdMaps
from recpipe.kernels.sparse import SparseMatrix
from recpipe.serialization.arrays import to_tensor
from recpipe.store.artifact import Artifact
from recpipe.store.parquet import Table


def serialize_plan(plan: AugmentationPlan, graph: Graph, ids: IdMaps) -> dict[str, Table]:
    def get_item_ids(items: Tensor) -> pl.Series:
        return ids.items[items.cpu().numpy()]

    added = [
        pl.DataFrame({"item": get_item_ids(links.rows), "neighbour": get_item_ids(links.columns)}).with_columns(
            reason=pl.lit(reason), similarity=links.values.cpu().numpy()
        )
        for reason, links in plan.added.items()
    ]
    positives, (items, others, shares) = graph.positive_matrix, plan.synthetic
    users = ids.users[positives.rows.cpu().numpy()]
    return {
        "added_edges": pl.concat(added).sort("item", maintain_order=True) if added else [],
        "drop_rates": pl.DataFrame(
            {"user": users, "item": get_item_ids(positives.columns), "rate": plan.drop_rates.cpu().numpy()}
        ),
        "synthetic_nodes": pl.DataFrame(
            {"item": get_item_ids(items), "other_item": get_item_ids(others), "share": shares.cpu().numpy()}
        ),
    }


def load_plan(artifact: Artifact, ids: IdMaps, device: torch.device) -> AugmentationPlan:
    def get_item_indices(items: pl.Series) -> Tensor:
        return to_tensor(items.cast(pl.Enum(ids.items)).to_physical(), device)

    shape, nodes = (len(ids.items), len(ids.items)), artifact.read_table("synthetic_nodes")
    added = {
        reason: SparseMatrix.from_coordinates(
            get_item_indices(rows["item"]),
            get_item_indices(rows["neighbour"]),
            to_tensor(rows["similarity"], device),
            shape,
        )
        for (reason,), rows in artifact.read_table("added_edges").partition_by("reason", as_dict=True).items()
    }
    rates = to_tensor(artifact.scan_table("drop_rates").select("rate").collect().to_series(), device)
    return AugmentationPlan(
        added,
        rates,
        SyntheticItems(
            get_item_indices(nodes["item"]), get_item_indices(nodes["other_item"]), to_tensor(nodes["share"], device)
        ),
    )
