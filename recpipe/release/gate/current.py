"""Compare a candidate with the current release, as far as that release's files are intact."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from recpipe.release.gate.list_changes import compute_churn, compute_lost_user_share
from recpipe.release.gate.live import LiveMetrics, score_live
from recpipe.schemas.stage_results import ReleaseMetadata
from recpipe.store.artifact import MANIFEST_FILE, Artifact

_LIST_CHECKS = ("lost_users", "churn")


@dataclass(frozen=True)
class ReleaseComparison:
    live: LiveMetrics | None = None
    lost_user_share: float | None = None
    churn: float | None = None
    damaged_files: dict[str, list[str]] = field(default_factory=dict)  # by the check that they prevented


def compare_with_current(
    current: Artifact | None, exported: Artifact, events: pl.LazyFrame, events_hash: str, timezone: str
) -> ReleaseComparison:
    """`current` is None if its manifest is damaged. `events_hash` identifies the candidate's log."""
    if current is None:
        return ReleaseComparison(damaged_files={check: [MANIFEST_FILE] for check in ("lift", "live", *_LIST_CHECKS)})

    live, damaged_files = None, {}
    if current.get_result(ReleaseMetadata).events_hash != events_hash:  # the same log has no new events to score
        if file_names := _find_damaged_files(current, _list_live_inputs(current)):
            damaged_files["live"] = file_names
        else:
            live = score_live(current, events, timezone)

    # Equal checksums mean equal lists, so repeating a run replaces its damaged release.
    previous = (
        exported
        if current.get_content_hash("recommendations") == exported.get_content_hash("recommendations")
        else current
    )
    if file_names := _find_damaged_files(previous, ["recommendations.parquet"]):
        return ReleaseComparison(live, damaged_files=damaged_files | dict.fromkeys(_LIST_CHECKS, file_names))
    return ReleaseComparison(
        live, compute_lost_user_share(previous, exported), compute_churn(previous, exported), damaged_files
    )


def _list_live_inputs(release: Artifact) -> list[str]:
    """Return the files that `score_live` reads. Only rating predictions need the fitted model."""
    prefixes = ["recommendations.parquet", "items.parquet", "rules.parquet"]
    if release.get_result(ReleaseMetadata).task == "rating":
        prefixes.append("model/")
    else:
        prefixes += [f"model/graph/{name}" for name in (MANIFEST_FILE, "users.", "items.", "edges.")]
    return [name for name in release.manifest["files"] if name.startswith(tuple(prefixes))]


def _find_damaged_files(release: Artifact, file_names: Iterable[str]) -> list[str]:
    def verify_file(name: str) -> bool:
        if name.endswith(MANIFEST_FILE):
            return release.open_child(name.removesuffix(f"/{MANIFEST_FILE}")) is not None
        return release.verify_checksums(name.removesuffix(".parquet"))

    return [name for name in file_names if not verify_file(name)]
