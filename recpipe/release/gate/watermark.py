"""A log's watermark: the timestamp of its newest event that was not in the future when the run read it."""

from datetime import datetime, timedelta

import polars as pl

from recpipe.schemas.stage_results import ReleaseMetadata
from recpipe.store.artifact import Artifact

WATERMARK_TOLERANCE = timedelta(minutes=1)  # covers the rounding of one that is recovered from float32 ages
_EDGES = "model/graph/edges"


def drop_future_events(events: pl.LazyFrame, as_of: str | None) -> pl.LazyFrame:
    """Remove the events after `as_of`. Events without a timestamp are kept."""
    if as_of is None:
        return events
    return events.remove(pl.col("timestamp") > datetime.fromisoformat(as_of))


def get_watermark(release: Artifact) -> datetime | None:
    """Return the watermark of the log behind `release`, or None if it is unknown.

    A stored watermark after the release's `as_of` is a future event. The true one is then recovered from the edges'
    ages, which count days back from that event.
    """
    metadata = release.get_result(ReleaseMetadata)
    if not metadata.watermark:
        return None
    newest = datetime.fromisoformat(metadata.watermark)
    as_of = datetime.fromisoformat(metadata.as_of or metadata.watermark)
    if newest <= as_of:
        return newest
    if not release.verify_checksums(_EDGES):
        return None
    ages = release.read_table(_EDGES)["age"]
    past_ages = ages.filter(ages >= (newest - as_of) / timedelta(days=1))
    if past_ages.is_empty():
        return None
    return newest - timedelta(seconds=round(timedelta(days=past_ages.sort()[0]).total_seconds()))
