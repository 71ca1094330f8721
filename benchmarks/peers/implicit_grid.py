"""implicit_grid.py TRAIN DIRECTORY: fit ALS at twelve settings, and write every user's top 20 for each."""

import json
import sys
from itertools import product

import numpy as np
import polars as pl
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

train, output_directory = pl.read_parquet(sys.argv[1]).unique(["user", "item"]), sys.argv[2]
(user_ids, users), (item_ids, items) = (np.unique(train[side], return_inverse=True) for side in ("user", "item"))
matrix = csr_matrix((np.ones(len(users), "f4"), (users, items)))

paths: dict[str, str] = {}
for factors, regularisation, alpha in product((32, 128, 512), (20, 100), (5, 30)):
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularisation, alpha, iterations=10, use_gpu=False, random_state=0)
        model.fit(matrix, show_progress=False)
    lists, _ = model.recommend(np.arange(len(user_ids)), matrix, N=20)
    ranks = np.tile(np.arange(1, 21), len(user_ids))
    label = f"{factors} factors, regularisation {regularisation}, alpha {alpha}"
    path = paths[label] = f"{output_directory}/{len(paths)}"
    pl.DataFrame({"user": user_ids.repeat(20), "item": item_ids[lists.ravel()], "rank": ranks}).write_parquet(path)
print(json.dumps(paths))
