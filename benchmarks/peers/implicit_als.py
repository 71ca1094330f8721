"""implicit_als.py TRAIN FACTORS LISTS [TEST]: fit ALS, write a top 20 for each user [of TEST], and print both times."""

import json
import sys
import time

import numpy as np
import polars as pl
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

train, factors, output = pl.read_parquet(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
(user_ids, users), (item_ids, items) = (np.unique(train[side], return_inverse=True) for side in ("user", "item"))
matrix = csr_matrix((np.ones(len(users), "f4"), (users, items))).sign()
selected_users = np.flatnonzero(np.isin(user_ids, pl.read_parquet(sys.argv[4])["user"] if sys.argv[4:] else user_ids))
histories = matrix[selected_users]

with threadpool_limits(1, "blas"):  # implicit requires this for fitting
    model = AlternatingLeastSquares(factors, regularization=60, alpha=30, iterations=10, use_gpu=False, random_state=0)
    start_time = time.perf_counter()
    model.fit(matrix, show_progress=False)
    fit_seconds = time.perf_counter() - start_time

timings = []
for blas_threads in (1, None):  # the faster of the two is reported
    with threadpool_limits(blas_threads, "blas"):
        start_time = time.perf_counter()
        lists, _ = model.recommend(selected_users, histories, N=20)
        timings.append(time.perf_counter() - start_time)

ranks = np.tile(np.arange(1, 21), len(selected_users))
pl.DataFrame(
    {"user": user_ids[selected_users].repeat(20), "item": item_ids[lists.ravel()], "rank": ranks}
).write_parquet(output)
print(json.dumps({"fit": fit_seconds, "recommend": min(timings)}))
