"""Small event logs for the models that read events."""

from dataclasses import replace

import numpy as np
import torch

from recpipe.core.dataset import Dataset, IdMap, ItemAttribute
from recpipe.core.events import Events
from recpipe.evaluation.validation import Validation
from recpipe.kernels.runtime import seed_torch
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.fitting import fit_registered_model
from recpipe.models.registry import parse_model_settings
from recpipe.models.sequence.history import DAY
from recpipe.ranking.lists import recommend_items
from recpipe.training.context import FitContext
from tests.support import make_graph


def make_log_graph(log, shape):
    matrix = np.zeros(shape)
    matrix[log[:, 0].astype(int), log[:, 1].astype(int)] = 1
    return make_graph(matrix)


def make_log_dataset(log, shape, **attributes):
    """`log` has the rows (user, item, day). An attribute is a list of texts, which may include new items."""
    log = np.asarray(log, float)
    log = log[np.lexsort((log[:, 2], log[:, 0]))]
    users, items = torch.from_numpy(log[:, :2]).long().T
    timestamps = torch.from_numpy(log[:, 2] * DAY).long()
    events = Events.from_matrix(SparseMatrix.from_coordinates(users, items, None, shape), None)
    features = {name: encode_attribute(name, texts) for name, texts in attributes.items()}
    return replace(
        Dataset.from_graph(make_log_graph(log, shape)),
        items=IdMap(np.arange(max([shape[1], *map(len, attributes.values())]))),
        events=replace(events, timestamps=timestamps),
        end_time=int(timestamps.max()),
        item_features=features,
    )


def encode_attribute(name, texts):
    values, codes = np.unique(texts, return_inverse=True)
    return ItemAttribute(
        IdMap(values), torch.from_numpy(codes), {"title": "text", "price": "number"}.get(name, "category")
    )


def make_log_validation(dataset, log, exclude_seen=True, **split):
    graph = make_log_graph(np.asarray(log), (len(dataset.users), dataset.item_count))
    return replace(Validation.from_dataset(dataset, graph, exclude_seen), **split)


def fit_on_log(name, dataset, validation=None, hyperparameters=None, **values):
    with seed_torch(0):
        context = FitContext(validation=validation, selected_hyperparameters=hyperparameters or {})
        return fit_registered_model(parse_model_settings({"name": name, **values}), dataset, context)


def list_top_items(scorer, dataset, k, exclude_seen=True):
    users = torch.arange(len(dataset.users))
    return recommend_items(scorer, dataset, users, k, dataset.seen_matrix if exclude_seen else None).items


def make_chain_log(user_count=300, item_count=60, length=12):
    """Each user has one event a day, from a random item on: item i is followed by item i + 1."""
    starts = np.random.default_rng(0).integers(item_count, size=user_count)
    return np.array(
        [(user, (start + day) % item_count, day) for user, start in enumerate(starts) for day in range(length)]
    )
