"""Upgrades the description of a scorer stored in format 1, in which some scorers held a copy of the histories."""

from typing import Any

from torch import Tensor

from recpipe.kernels.sparse import SparseMatrix


def upgrade_scorer(
    description: dict[str, Any], arrays: dict[str, Tensor], positive_matrix: SparseMatrix, prefix: str = ""
) -> dict[str, Any]:
    """Return `description` in the current format, and add any renamed array to `arrays`.

    `positive_matrix` belongs to the graph that the scorer was fitted on. A current description is returned unchanged.
    """
    kind, widths = description["kind"], description["widths"]
    nested_scorers: dict[str, Any] = {}
    for name, nested in description.get("scorers", {}).items():
        if isinstance(nested, list):
            nested_scorers[name] = [
                upgrade_scorer(member, arrays, positive_matrix, f"{prefix}{name}/{index}/")
                for index, member in enumerate(nested)
            ]
        else:
            nested_scorers[name] = upgrade_scorer(nested, arrays, positive_matrix, f"{prefix}{name}/")
    if kind == "item-weights":
        widths = {}
    elif kind == "neighbour-likes":  # one kind for user-knn, item-knn and the own-items baseline
        if not arrays[f"{prefix}first.columns"].equal(positive_matrix.columns):
            kind = "two-hop"
        elif not arrays[f"{prefix}first.values"].equal(positive_matrix.values):
            kind = "own-items"
        else:
            kind, widths = "item-neighbours", {"similarities": widths["second"]}
            for part in ("offsets", "columns", "values"):
                arrays[f"{prefix}similarities.{part}"] = arrays[f"{prefix}second.{part}"]
    return {**description, "kind": kind, "widths": widths, "scorers": nested_scorers}
