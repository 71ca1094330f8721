"""`recpipe.load`. It is apart from `recpipe.run`, so that a query imports nothing of the pipeline."""

import os

from recpipe.release.queries import Release
from recpipe.store.workspace import Workspace


def load(workspace: str | os.PathLike[str] = "workspace") -> Release:
    """Return the current release, with `recommend`, `similar` and `predict`."""
    return Release(Workspace.from_path(workspace))
