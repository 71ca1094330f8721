"""A model's stored arrays, read without torch."""

import numpy as np
import polars as pl


def read_weights(table: pl.LazyFrame) -> dict[str, np.ndarray]:
    arrays = {}
    for (name,), rows in table.collect().group_by("name"):
        data = np.frombuffer(bytearray().join(rows["data"]), rows["dtype"][0])
        arrays[str(name)] = data.reshape(rows["shape"][0].to_list())
    return arrays


def read_vectors(table: pl.LazyFrame, side: str) -> np.ndarray:
    vectors = table.filter(side=side).select("vector").collect().to_series()
    return vectors.list.to_array(len(vectors[0])).to_numpy()
