"""A default run on a million users, against ALS: `python -m benchmarks.performance.million [SIZE [SEED]]`."""

import sys
from pathlib import Path

import polars as pl

from benchmarks.performance.scale import sum_by_task
from benchmarks.support.commands import run_cli, run_peer
from benchmarks.support.datasets import make_temporary_directory
from benchmarks.support.output import format_usage, print_table
from benchmarks.support.scoring import score_lists
from benchmarks.support.shop import write_shop_log
from benchmarks.support.synthetic import SIZES

FACTORS = (64, 256)

if __name__ == "__main__":
    size, seed = [*sys.argv[1:], *["full", "2"][len(sys.argv) - 1 :]]
    log = write_shop_log(size, make_temporary_directory(), int(seed))
    test = log.with_name("test.parquet")
    test_users = pl.read_parquet(test)["user"].unique().cast(pl.String).implode()

    result = run_cli("run", log, "--workspace", make_temporary_directory())
    record = result.output
    print(f"{record['status']}: {record['search']['winner']}")
    print_table(["Stage", "Both fits"], ((name, format_usage(*totals)) for name, totals in sum_by_task(record).items()))
    print_table(list(record["search"]["tried"][0]), (trial.values() for trial in record["search"]["tried"]))
    lists = pl.scan_parquet(Path(record["release"], "recommendations.parquet")).filter(pl.col("user").is_in(test_users))

    def build_row(label, lists, duration):
        scores = score_lists(lists, test)
        return label, scores["recall"], scores["ndcg"], duration

    def iter_rows():
        yield build_row("`recpipe run`", lists.collect(), format_usage(result.seconds, result.peak_gib))
        for factors in FACTORS:
            als = run_peer("implicit_als", log, factors, output := make_temporary_directory() / "lists.parquet", test)
            ranking_seconds = als.output["recommend"] * SIZES[size].user_count / len(test_users[0])
            duration = f"{als.output['fit']:.0f} s to fit; about {ranking_seconds:.0f} s more to rank for all users"
            yield build_row(f"implicit ALS, {factors} factors", pl.read_parquet(output), duration)

    print_table([f"{len(test_users[0]):,} users", "Recall@20", "NDCG@20", "Time"], iter_rows())
