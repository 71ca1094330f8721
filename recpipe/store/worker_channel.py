"""JSON status, heartbeat and result files shared by a run and its remote worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from recpipe.store.atomic_files import read_json, remove_directory, write_json
from recpipe.store.s3.path import StoragePath
from recpipe.store.workspace import Workspace

Message = Literal["open", "heartbeat", "response"]


@dataclass(frozen=True)
class WorkerChannel:
    path: StoragePath

    @classmethod
    def for_run(cls, workspace: Workspace, run_id: str, name: str) -> WorkerChannel:
        return cls(workspace.get_scratch_path(run_id) / name)

    @contextmanager
    def open_channel(self) -> Iterator[WorkerChannel]:
        self.path.mkdir()
        self.write_message("open", {})
        try:
            yield self
        finally:
            remove_directory(self.path)

    def is_open(self) -> bool:
        return self.read_message("open") is not None

    def write_message(self, message: Message, document: dict[str, Any]) -> None:
        write_json(self.path / f"{message}.json", document)

    def read_message(self, message: Message) -> dict[str, Any] | None:
        return read_json(self.path / f"{message}.json")
