"""implicit_script.py TRAIN LISTS: read a log, fit ALS and write each user's top 50, as a plain script would."""

import sys

import numpy as np
import polars as pl
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

K = 50

train = pl.read_parquet(sys.argv[1], columns=["user", "item"]).unique()
user_ids, item_ids = (column.unique().sort() for column in train)
users, items = (column.rank("dense").to_numpy() - 1 for column in train)
matrix = csr_matrix((np.ones(train.height, "f4"), (users, items)))
with threadpool_limits(1, "blas"):  # implicit requires this for fitting
    model = AlternatingLeastSquares(512, regularization=60, alpha=30, iterations=10, use_gpu=False, random_state=0)
    model.fit(matrix, show_progress=False)
lists, scores = model.recommend(np.arange(len(user_ids)), matrix, N=K)
rows, ranks = np.indices(lists.shape).reshape(2, -1)
columns = {"user": user_ids[rows], "item": item_ids[lists.ravel()], "rank": ranks + 1, "score": scores.ravel()}
pl.DataFrame(columns).write_parquet(sys.argv[2])
