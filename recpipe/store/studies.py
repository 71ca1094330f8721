"""Stores the finished trials of each tuning study."""

from typing import Any

from recpipe.store.atomic_files import FORMAT_VERSION, read_json, require_known_format, write_json
from recpipe.store.workspace import Workspace


def load_trials(workspace: Workspace, key: str) -> list[Any]:
    path = workspace.root / "tuning" / f"{key}.json"
    if (study := read_json(path)) is None:
        return []
    require_known_format(study, path)
    return list(study["trials"])


def save_trials(workspace: Workspace, key: str, trials: list[Any]) -> None:
    (workspace.root / "tuning").mkdir(exist_ok=True)
    write_json(workspace.root / "tuning" / f"{key}.json", {"format": FORMAT_VERSION, "trials": trials})
