"""A Prefect flow of your own around recpipe: extract → recpipe → load.

    python examples/etl_flow.py shop.db workspace

The SQLite database has the tables `orders` (user, item, timestamp) and `products` (item, title), and receives
`recommendations`. If neither has changed since the last run, Prefect shows the recpipe subflow as Cached.
"""

import sqlite3
import sys
from contextlib import closing

import polars as pl
from prefect import flow, task

import recpipe


@task(task_run_name="extract {table}")
def extract_table(database: str, table: str) -> pl.DataFrame:
    with closing(sqlite3.connect(database)) as connection:
        return pl.read_database(f"SELECT * FROM {table}", connection)


@task(task_run_name="load recommendations")
def load_recommendations(database: str, release: str) -> None:
    rows = pl.read_parquet(f"{release}/recommendations.parquet", columns=["user", "item", "rank"], glob=False)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS recommendations (user TEXT, item TEXT, rank INTEGER)")
        connection.execute("DELETE FROM recommendations")
        connection.executemany("INSERT INTO recommendations VALUES (?, ?, ?)", rows.iter_rows())


@flow(name="shop-etl")
def run_etl(database: str, workspace: str, model: str = "ease") -> None:
    orders, products = extract_table(database, "orders"), extract_table(database, "products")
    record = recpipe.run(orders, items=products, model=model, workspace=workspace, tags=["etl"])
    if record.status == "published":  # a held release raises nothing, and must not be loaded
        load_recommendations(database, record.release)


if __name__ == "__main__":
    run_etl(*sys.argv[1:])
