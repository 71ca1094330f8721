"""`recpipe demo`: a synthetic shop, run once to predict its ratings and once to rank its products."""

import shlex
from collections.abc import Callable
from pathlib import Path

import recpipe
from recpipe.cli.demo_data import write_demo_data
from recpipe.cli.views import print_explained
from recpipe.models.registry import DEMO_RATING_MODEL
from recpipe.store.s3.local_copies import make_staging_path
from recpipe.store.s3.path import parse_path
from recpipe.store.workspace import Workspace


def run_demo(
    workspace: str, model: str | None, assignments: list[str], as_json: bool, run: Callable[..., object]
) -> None:
    def print_narration(line: str) -> None:
        if not as_json:
            print(f"\n{line}", flush=True)

    Workspace.from_path(workspace).create_layout()
    workspace_path = parse_path(workspace)
    events, catalogue = write_demo_data(
        workspace_path / "shop" if isinstance(workspace_path, Path) else make_staging_path()
    )
    demo_assignments = [f"input.items={catalogue}"]
    if model is None:
        print_narration("1. Predicting the shop's ratings. This run stops before export.")
        run(
            events,
            demo_assignments,
            as_json,
            quiet=True,
            workspace=workspace,
            model=DEMO_RATING_MODEL,
            until="evaluate",
        )
        print_narration("2. A quick search for the best way to rank its products, and a release of the lists.")
        if not any(assignment.startswith("model") for assignment in assignments):
            demo_assignments.append("model.effort=quick")
    run(events, demo_assignments + assignments, as_json, workspace=workspace, model=model)
    if not as_json:
        customer, workspace_option = "C0001", f"--workspace {shlex.quote(workspace)}"
        print_narration(f"recpipe recommend {customer} -k 5 --explain {workspace_option}")
        print_explained(recpipe.load(workspace).recommend(customer, 5, explain=True).to_dicts())
        print_narration(f"To see what the run did: recpipe report --open {workspace_option}")
