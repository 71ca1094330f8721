"""sklearn_kmeans.py POINTS CLUSTERS SECONDS...: restart k-means++ until each time limit, with one seed per limit."""

import json
import sys
import time

import numpy as np
from sklearn.cluster import KMeans

points, clusters = np.load(sys.argv[1]), int(sys.argv[2])
KMeans(clusters, n_init=1).fit(points[:2000])  # loads the thread pools
results = []
for seed, time_limit in enumerate(map(float, sys.argv[3:])):
    start_time, state, inertias = time.perf_counter(), np.random.RandomState(seed), list[float]()
    while time.perf_counter() - start_time < time_limit:  # the last restart may overrun
        inertias.append(KMeans(clusters, n_init=1, random_state=state).fit(points).inertia_)
    results.append(
        {"sse": float(min(inertias)), "restarts": len(inertias), "seconds": time.perf_counter() - start_time}
    )
print(json.dumps(results))
