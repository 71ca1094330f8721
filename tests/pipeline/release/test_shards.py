"""The export of recommendations in shards."""

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from recpipe.schemas.results import RECOMMENDATIONS
from recpipe.tasks.export import plan_shards
from tests.support import list_rebuilt_stages, make_log, make_two_cluster_ratings


@pytest.mark.parametrize(
    ("user_count", "k", "max_rows"), [(1, 50, 2**21), (10**6, 50, 2**21), (7, 50, 1), (101, 10, 100)]
)
def test_shards_contain_every_user_once_and_stay_within_their_size(user_count, k, max_rows):
    starts, ends = zip(*plan_shards(user_count, k, max_rows), strict=True)
    assert [*starts, user_count] == [0, *ends]
    assert all(0 < (end - start) * k <= max(max_rows, k) for start, end in zip(starts, ends, strict=True))


def test_sharded_export_writes_one_file_with_the_same_rows(run):
    ratings = make_two_cluster_ratings()
    ratings[:12] = 5  # the whole first shard has seen everything
    settings = {"export.k": 10, "export.csv": True, "export.by_cluster": True}
    unsharded = run(settings, make_log(ratings))
    sharded = run(settings | {"export.shard_rows": 120}, make_log(ratings))

    assert list_rebuilt_stages(sharded) == [("export", "refit")]
    assert sharded.stages[-1].note == "top 10 for 108 users, in 10 shards; 12 have seen everything"
    paths = [f"{record.release}/recommendations.parquet" for record in (unsharded, sharded)]
    assert pq.read_schema(paths[1]) == RECOMMENDATIONS
    assert_frame_equal(*(pl.read_parquet(path, glob=False) for path in paths))
    assert pl.read_csv(f"{sharded.release}/csv/recommendations.csv", glob=False).height == 1080
