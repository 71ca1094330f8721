"""`recpipe.tune`: searches one model's settings, and writes the best as a config file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from recpipe.api.runs import PathLike, is_table, resolve_settings, run_preflight_checks, start_engine
from recpipe.base.errors import UsageError
from recpipe.base.process import use_run_environment
from recpipe.store.atomic_files import write_atomically
from recpipe.store.s3.path import parse_absolute_path
from recpipe.store.workspace import Workspace

if TYPE_CHECKING:
    from recpipe.config.settings import Settings

_HEADER_PREFIX = "# Written by recpipe tune."
MAX_TRIALS = 1000


@dataclass(frozen=True)
class TuningResult:
    config: str  # the file written
    model: dict[str, Any]
    metric: str
    default: float | None  # on validation, before tuning
    best: float | None
    trials: list[Mapping[str, Any]]
    resumed: int  # trials that an earlier call had finished


@use_run_environment()
def tune(
    interactions: Any = None,
    *,
    config: PathLike | None = None,
    model: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workspace: PathLike = "workspace",
    trials: int = 30,
    output: PathLike = "tuned.yaml",
) -> TuningResult:
    """Run or resume a study until it has `trials` trials. Model settings that are set explicitly stay fixed."""
    output_path = Path(output).expanduser()
    if not 1 <= trials <= MAX_TRIALS:
        raise UsageError(f"--trials is {trials}; give a number from 1 to {MAX_TRIALS}.")
    if not output_path.parent.is_dir() or (output_path.exists() and not _is_tuned_config(output_path)):
        raise UsageError(f"Will not write to {output_path}. Give --output a new file, in an existing directory.")
    store = Workspace.from_path(workspace)
    with resolve_settings(interactions, config, model, settings) as resolved_settings:
        run_preflight_checks(resolved_settings)
        store.create_layout()
        with start_engine(store):
            from recpipe.flows import lifecycle, tune  # Prefect is imported while its server starts

            study = tune.tune_model(
                lifecycle.create_context(store, resolved_settings, until="train"),
                resolved_settings,
                trials,
                sorted(resolved_settings.model.model_fields_set),
            )
    default, best = study.trials[0]["validation"], study.best["validation"]
    document = _build_config_document(study.settings, from_files=not is_table(interactions))
    header = f"{_HEADER_PREFIX} The best of {len(study.trials)} trials has a validation {study.metric} of {best:.4f}.\n"
    with write_atomically(output_path) as staging_path:
        staging_path.write_text(
            header + yaml.safe_dump(document, sort_keys=False, allow_unicode=True), encoding="utf-8"
        )
    return TuningResult(
        str(output_path), document["model"], study.metric, default, best, list(study.trials), study.resumed_count
    )


def _is_tuned_config(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_HEADER_PREFIX.encode())


def _build_config_document(settings: Settings, from_files: bool) -> dict[str, Any]:
    """Return the non-default settings, with absolute paths so that the file can be moved."""
    document: dict[str, Any] = settings.model_dump(mode="json", exclude_defaults=True)
    source = document["input"]
    source["interactions"] = [str(parse_absolute_path(path)) for path in source["interactions"] if from_files]
    if "items" in source:
        source["items"] = str(parse_absolute_path(source["items"]))
    return document
