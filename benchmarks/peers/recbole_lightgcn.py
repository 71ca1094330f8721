"""recbole_lightgcn.py TRAIN SECONDS LISTS: train LightGCN for SECONDS, excluding set-up, and write the top 20."""

import json
import sys
import time
from contextlib import redirect_stdout
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_matrix, dok_matrix

# Names that RecBole still uses, and NumPy and SciPy have dropped.
vars(np).update(float_=np.float64, complex_=np.complex128, unicode_=np.str_)
dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)

from recbole.config import Config  # noqa: E402
from recbole.data import create_dataset, create_samplers, get_dataloader  # noqa: E402
from recbole.model.general_recommender import LightGCN  # noqa: E402

source, time_limit, output = sys.argv[1], float(sys.argv[2]), Path(sys.argv[3])
del sys.argv[1:]  # RecBole reads it
(output.parent / "log").mkdir()
pairs = pl.read_parquet(source).select(**{"user_id:token": "user", "item_id:token": "item"})
pairs.write_csv(output.parent / "log" / "log.inter", separator="\t")

with redirect_stdout(sys.stderr):
    settings = {"data_path": str(output.parent), "n_layers": 3, "train_batch_size": 32768, "use_gpu": False}
    settings["eval_args"] = {"split": {"RS": [1, 0, 0]}, "group_by": None}
    config = Config("LightGCN", "log", config_dict=settings)
    parts = (dataset := create_dataset(config)).build()
    batches = get_dataloader(config, "train")(
        config, parts[0], create_samplers(config, dataset, parts)[0], shuffle=True
    )
    model = LightGCN(config, parts[0])

optimiser = torch.optim.Adam(model.parameters(), lr=0.01)  # ten times its default, because of the time limit
start_time, steps = time.perf_counter(), 0
for batch in chain.from_iterable(repeat(batches)):
    optimiser.zero_grad()
    model.calculate_loss(batch).backward()
    optimiser.step()
    steps += 1
    if (seconds := time.perf_counter() - start_time) >= time_limit:
        break

with torch.no_grad():
    users, items = model()
seen, lists = csr_matrix(parts[0].inter_matrix()), []
for block in torch.arange(1, len(users)).split(512):  # index 0 is padding
    scores = users[block] @ items.T
    scores[seen[block.numpy()].nonzero()], scores[:, 0] = -torch.inf, -torch.inf
    lists.append(scores.topk(20).indices)
user_ids, item_ids = (dataset.field2id_token[field] for field in ("user_id", "item_id"))
ranks = np.tile(np.arange(1, 21), len(users) - 1)
listed = item_ids[torch.cat(lists).flatten().numpy()]
pl.DataFrame({"user": user_ids[1:].repeat(20), "item": listed, "rank": ranks}).write_parquet(output)
print(json.dumps({"fit": seconds, "epochs": steps / len(batches)}))
