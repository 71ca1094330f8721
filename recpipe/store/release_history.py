"""The pointer to the current release, `current.json`, and its write-ahead log, `history.jsonl`.

A switch is logged before the pointer is written, so a crash can leave an entry that never took effect, but no switch
without an entry. Each entry names the release that it replaced, which distinguishes the two cases. If `current.json`
is missing or damaged, it is restored from the last entry.
"""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from recpipe.base.errors import UsageError
from recpipe.store.artifact import MANIFEST_FILE
from recpipe.store.atomic_files import WriteConflictError, encode_json, read_for_update, read_json, warn_once
from recpipe.store.s3.path import StoragePath

ActionType = Literal["publish", "hold", "promote", "rollback"]


class UnknownCurrentReleaseError(UsageError):
    """`current.json` is missing or damaged, and `history.jsonl` does not determine its content."""


@dataclass(frozen=True)
class ReleaseAction:
    """A line of `history.jsonl`. The field names are its keys."""

    time: str
    action: ActionType
    release: str
    previous: str | None  # the release that was current
    reason: str = ""


@dataclass(frozen=True)
class ReleaseHistory:
    root: StoragePath

    def get_current(self) -> str | None:
        """Return None only if nothing was ever published."""
        release, damage = self._resolve_current()
        if damage:
            warn_once(f"{damage} The next run, promotion or rollback rewrites the file.")
        return release

    def is_damaged(self) -> bool:
        """Return whether `current.json` has to be restored from `history.jsonl`."""
        return self._resolve_current()[1] is not None

    def restore_current(self) -> str | None:
        """Rewrite a missing or damaged `current.json`, and return a warning if so. Hold the workspace's lock."""
        write_pointer = self._open_pointer()
        release, damage = self._resolve_current()
        if damage:
            write_pointer({"release": release})
        return damage and f"{damage} The file was rewritten."

    def guess_current(self) -> str | None:
        """Return the current release or, if it is unknown, the last one that a readable line made current."""
        try:
            return self.get_current()
        except UnknownCurrentReleaseError:
            switches = [entry.release for entry in self._read_log() if entry and entry.action != "hold"]
            return switches[-1] if switches else None

    def read_actions(self) -> list[ReleaseAction]:
        """Return the entries that took effect, oldest first."""
        entries, expected_release = [], self.get_current()
        for entry in filter(None, reversed(self._read_log())):  # skips damaged lines
            if entry.action == "hold":
                entries.append(entry)
            elif entry.release == expected_release:
                entries.append(entry)
                expected_release = entry.previous
        return entries[::-1]

    def get_lineage(self) -> list[str]:
        """Return the current release, followed by the targets of successive rollbacks."""
        switches = [entry for entry in self.read_actions() if entry.action != "hold"]
        stack = [oldest] if (oldest := switches[0].previous if switches else self.get_current()) else []
        for switch in switches:
            if switch.action == "rollback" and switch.release in stack:
                del stack[stack.index(switch.release) :]
            stack = [*(release for release in stack if release != switch.release), switch.release]
        return stack[::-1]

    def append_action(
        self, action: ActionType, release: str, reason: str = "", check_precondition: Callable[[], None] | None = None
    ) -> None:
        """Log `action` and, unless it is a hold, switch to `release`. No other function changes the current release.

        Hold the workspace's lock. `check_precondition` may raise to abort, and a later `fence` also aborts the switch.
        """
        write_pointer = self._open_pointer()
        log, write_log = read_for_update(self.root / "history.jsonl")
        entry = ReleaseAction(
            datetime.now(UTC).isoformat(timespec="seconds"), action, release, self.guess_current(), reason
        )
        if check_precondition:
            check_precondition()
        # The log is rewritten atomically, since appending could leave a partial line on a full disk.
        write_log(b"\n".join([*log.splitlines(), json.dumps(asdict(entry)).encode(), b""]))
        if action != "hold":
            write_pointer({"release": release})

    def fence_stalled_writers(self) -> None:
        """Change only the ETag of `current.json` on S3, so that a stalled run's pending conditional write fails."""
        while True:
            write_pointer = self._open_pointer()
            with suppress(WriteConflictError):
                return write_pointer({"release": self.get_current(), "fence": secrets.token_hex(8)})

    def _open_pointer(self) -> Callable[[dict[str, str | None]], None]:
        """Return a function that overwrites `current.json`: on S3, only if it has not changed since this call."""
        _, write_update = read_for_update(self.root / "current.json")
        return lambda document: write_update(encode_json(document))

    def _read_log(self) -> list[ReleaseAction | None]:
        """Return an entry per line, oldest first, with None for a damaged line."""
        return [
            _parse_entry(line) for line in read_for_update(self.root / "history.jsonl")[0].splitlines() if line.strip()
        ]

    def _resolve_current(self) -> tuple[str | None, str | None]:
        """Return the current release and, if it was not read from `current.json`, a description of the damage."""
        path = self.root / "current.json"
        document = read_json(path) or {}
        release = document.get("release")
        if release is None and "fence" in document:
            return None, None
        has_name = isinstance(release, str) and release != ""
        if has_name and (self.root / f"releases/{release}" / MANIFEST_FILE).is_file():
            return release, None
        log = self._read_log()
        if has_name and (not log or any(entry and release in (entry.release, entry.previous) for entry in log)):
            return release, None  # the release is damaged, not `current.json`
        exists = path.is_file()
        if not (log or exists):
            return None, None

        problem = f"{path} is {'damaged' if exists else 'missing'}"
        candidates = self._list_candidates(log[-1]) if log and log[-1] else set()
        if None in candidates and not exists:  # the first release was logged but never became current
            return None, None
        if len(candidates) == 1 and (release := candidates.pop()):
            return release, f"{problem}; according to history.jsonl, the current release is {release}."
        newest_ids = sorted((directory.name for directory in self.root.glob("releases/*")), reverse=True)[:5]
        raise UnknownCurrentReleaseError(
            f"{problem}, and history.jsonl does not determine the current release. Choose it with "
            f"`recpipe releases promote RELEASE`. The newest are: {', '.join(newest_ids) or 'none'}."
        )

    def _list_candidates(self, last_entry: ReleaseAction) -> set[str | None]:
        """Return the releases that may be current after the `last` entry, which may not have taken effect."""
        if last_entry.action == "hold":
            return {last_entry.previous}
        if last_entry.action == "publish":
            status = (read_json(self.root / "runs" / last_entry.release / "run.json") or {}).get("status")
            if status == "failed":
                return {last_entry.previous}
            if status == "running":
                return {last_entry.previous, last_entry.release}
        return {last_entry.release}


def _parse_entry(line: bytes) -> ReleaseAction | None:
    with suppress(ValueError, TypeError):
        entry = ReleaseAction(**json.loads(line))
        if entry.action in get_args(ActionType) and isinstance(entry.release, str):
            return entry if isinstance(entry.previous, str | None) else None
    return None
