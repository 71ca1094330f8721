"""How the lists of two releases differ. Reads only their Parquet files."""

import polars as pl

from recpipe.store.artifact import Artifact

_MAX_USERS = 5000


def compute_churn(before: Artifact, after: Artifact) -> float | None:
    """Return the share of list entries that were replaced, over a sample of the users in both releases.

    Items that the rules of `after` exclude are not counted. None if no user is in both.
    """
    users = _read_personalised_users(before).join(_read_personalised_users(after), on="user", how="semi")["user"].sort()
    is_sampled = pl.col("user").is_in(users.gather_every(len(users) // _MAX_USERS + 1).implode())
    old, new = (release.scan_table("recommendations").filter(is_sampled).collect() for release in (before, after))
    excluded_items = after.read_table("rules").drop_nulls("barred") if after.has_table("rules") else None
    return compute_replaced_share(old, new, excluded_items)


def compute_replaced_share(
    old: pl.DataFrame, new: pl.DataFrame, excluded_items: pl.DataFrame | None = None
) -> float | None:
    """Return the share of the entries of `old` that `new` lacks, over the users in both, at each user's shorter length.

    Entries whose `item` is in `excluded_items` are not counted. Return None if no entry is left.
    """
    lengths = pl.concat(lists.group_by("user").len() for lists in (old, new)).filter(pl.len().over("user") == 2)
    lengths = lengths.group_by("user").min()
    old, new = (lists.join(lengths, on="user").filter(pl.col("rank") <= pl.col("len")) for lists in (old, new))
    if excluded_items is not None:
        old = old.join(excluded_items, on="item", how="anti")
    return old.join(new, on=["user", "item"], how="anti").height / old.height if old.height else None


def compute_lost_user_share(before: Artifact, after: Artifact) -> float | None:
    """Return the share of the users with a model list in `before` who have none in `after`."""
    previous_users = _read_personalised_users(before)
    return (
        previous_users.join(_read_personalised_users(after), on="user", how="anti").height / previous_users.height
        if previous_users.height
        else None
    )


def _read_personalised_users(release: Artifact) -> pl.DataFrame:
    return release.scan_table("recommendations").filter(rank=1, source="model").select("user").collect()
