"""Surprise's SVD++ at its defaults. Arguments: train.parquet, test.parquet. Prints the RMSE and the fit's seconds."""

import json
import sys
import time

import pandas as pd
from surprise import Dataset, Reader, SVDpp, accuracy

train, test = (pd.read_parquet(path, columns=["user", "item", "rating"]) for path in sys.argv[1:])
ratings = Dataset.load_from_df(train, Reader(rating_scale=(train.rating.min(), train.rating.max())))
trainset = ratings.build_full_trainset()
started = time.perf_counter()
model = SVDpp(cache_ratings=True, random_state=0).fit(trainset)  # the cache is its faster mode
seconds = time.perf_counter() - started
predictions = model.test(list(test.itertuples(index=False, name=None)))
print(json.dumps({"rmse": accuracy.rmse(predictions, verbose=False), "seconds": seconds}))
