"""Enclosing subgraphs: the nodes that random walks from a user and an item visit, labelled by distance to both."""

import threading
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recpipe.kernels.normalisation import build_normalised_adjacency
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.lgcf.subgraph_loops import extract_subgraph_arrays


class Subgraphs(NamedTuple):
    """A batch of subgraphs as one disjoint union. Each subgraph starts with its user, then its item."""

    starts: Tensor  # (pairs + 1,)
    nodes: Tensor  # node indices in the full graph, users first
    is_item: Tensor
    labels: Tensor
    degrees: Tensor  # in the full graph, excluding the hidden edge
    adjacency: SparseMatrix  # with self-loops, normalised by the degrees within the subgraph
    profiles: Tensor  # (pairs, 2 endpoints, 2): log(1 + degree), and its mean over the endpoint's neighbours


class SubgraphExtractor:
    """Extracts subgraphs by random walk with restart.

    A walk's random numbers depend only on the seed and its start node. A pair's subgraph is therefore the same in any
    batch, and all candidates of a user share that user's walk.
    """

    def __init__(self, interactions: SparseMatrix, steps: int, restart: float) -> None:
        adjacency = build_normalised_adjacency(interactions)
        offsets, neighbours = adjacency.offsets.cpu().numpy(), adjacency.columns.int().cpu().numpy()
        log_degree_sums = np.bincount(
            adjacency.rows.cpu().numpy(), np.log1p(np.diff(offsets))[neighbours], adjacency.width
        )
        self.shape, self.steps, self.restart = interactions.shape, steps, restart
        self._graph, self._scratch = (offsets, neighbours, log_degree_sums), threading.local()

    def extract_subgraphs(self, users: Tensor, items: Tensor, seed: int, hidden: Tensor | None = None) -> Subgraphs:
        """Return the subgraph of each pair, without the user's edge to the `hidden` item (by default `items`)."""
        user_count, item_count = self.shape
        endpoints = np.stack([side.cpu().numpy() for side in (users, items, items if hidden is None else hidden)])
        if ((endpoints < 0) | (endpoints >= [[user_count], [item_count], [item_count]])).any():
            # The kernel does no bounds checking.
            raise IndexError(f"A user or item index is out of bounds for a graph of shape {self.shape}.")
        endpoints[1:] += user_count
        if not hasattr(self._scratch, "local_indices"):
            self._scratch.local_indices = np.zeros(user_count + item_count, np.int16)
        arrays = extract_subgraph_arrays(
            *self._graph, endpoints, self.steps, self.restart, seed, self._scratch.local_indices
        )
        starts, nodes, labels, degrees, profiles, offsets, columns, values = (
            torch.from_numpy(array).to(users.device) for array in arrays
        )
        adjacency = SparseMatrix(offsets, columns, values, len(nodes))
        return Subgraphs(starts, nodes, nodes >= user_count, labels, degrees, adjacency, profiles)

    def compute_mean_profile(self) -> list[list[float]]:
        """Return the mean of `Subgraphs.profiles` over the non-isolated users, and over the non-isolated items."""
        offsets, _, log_degree_sums = self._graph
        sides = zip(np.split(np.diff(offsets), self.shape[:1]), np.split(log_degree_sums, self.shape[:1]), strict=True)
        connected = ((degrees[degrees > 0], sums[degrees > 0]) for degrees, sums in sides)
        return [[float(np.log1p(degrees).mean()), float((sums / degrees).mean())] for degrees, sums in connected]
