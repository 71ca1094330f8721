"""The commands that help to choose a model."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import recpipe
from recpipe.base.errors import UsageError
from recpipe.cli.common import (
    DEFAULT_WORKSPACE,
    ConfigOption,
    InputsArgument,
    JsonOption,
    ModelOption,
    SetOption,
    WorkspaceOption,
    report_errors,
)

commands = typer.Typer()


@commands.command("models")
def list_models(as_json: JsonOption = False) -> None:
    """List the models and presets."""
    from recpipe.cli.tables import print_rows
    from recpipe.config.presets import PRESETS
    from recpipe.models.registry import DEFAULT_MODEL, MODELS

    rows = [
        {"name": name, "tasks": list(model.tasks), "default": name == DEFAULT_MODEL, "summary": model.summary}
        for name, model in MODELS.items()
    ] + [
        {"name": name, "tasks": list(MODELS[preset.model].tasks), "default": False, "summary": preset.summary}
        for name, preset in PRESETS.items()
    ]
    print(json.dumps(rows, indent=2)) if as_json else print_rows(rows)


@commands.command("compare")
def compare_models(
    inputs: InputsArgument = None,
    names: Annotated[
        list[str] | None, typer.Option("--models", metavar="A,B,...", help="See `recpipe models`.")
    ] = None,
    variants: Annotated[
        list[str] | None,
        typer.Option(
            "--variant",
            metavar="'LABEL=MODEL KEY=VALUE...'",
            help="A model with its own settings, such as 'wide=gde model.dim=256'. Repeatable.",
        ),
    ] = None,
    config: ConfigOption = None,
    assignments: SetOption = None,
    folds: Annotated[int, typer.Option(metavar="N", help="Evaluate on the last N time windows.")] = 1,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Measure models on one split. Publishes nothing."""
    from recpipe.cli.progress import show_progress_on_terminal
    from recpipe.cli.tables import print_line, print_table
    from recpipe.config.load import parse_assignments
    from recpipe.config.presets import MODEL_NAMES

    # In `--models a b`, b arrives as an input.
    positional_names = [name for name in inputs or () if name in MODEL_NAMES and not Path(name).exists()]
    model_names = [name for group in names or () for name in group.replace(",", " ").split()] + positional_names
    files = [name for name in inputs or () if name not in positional_names]
    with report_errors(as_json), show_progress_on_terminal():
        settings = parse_assignments(assignments or [])
        result = recpipe.compare(
            files or None,
            models=model_names,
            variants=_parse_variants(variants or []),
            config=config,
            settings=settings,
            workspace=workspace,
            folds=folds,
        )
    if as_json:
        print(json.dumps(asdict(result), indent=2))
    else:
        print_table(*result.format_table())
        print_line("\n".join([*result.notes, f"Page: {result.page}"]))


@commands.command("tune")
def tune_model(
    inputs: InputsArgument = None,
    config: ConfigOption = None,
    model: ModelOption = None,
    assignments: SetOption = None,
    trials: Annotated[
        int, typer.Option(metavar="N", help="Total number of trials; the same command resumes the study.")
    ] = 30,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The config file to write.")] = Path("tuned.yaml"),
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Search a model's settings on validation, and write a config file."""
    from recpipe.cli.progress import show_progress_on_terminal
    from recpipe.cli.tables import print_line, print_table
    from recpipe.config.load import parse_assignments

    with report_errors(as_json), show_progress_on_terminal():
        settings = parse_assignments(assignments or [])
        result = recpipe.tune(
            inputs or None,
            config=config,
            model=model,
            settings=settings,
            workspace=workspace,
            trials=trials,
            output=output,
        )
    if as_json:
        print(json.dumps(asdict(result), indent=2))
        return
    rows = (
        (
            number,
            trial["validation"] if trial["state"] == "complete" else trial["state"],
            _format_trial_settings(trial["settings"]),
        )
        for number, trial in enumerate(result.trials, 1)
    )
    print_table(["trial", f"{result.metric} on valid", "settings"], rows)
    default_text = "" if result.default is None else f", against {result.default:.4f} untuned"
    print_line(
        f"Best {result.metric}: {result.best:.4f}{default_text}. The best of many trials is an optimistic estimate."
    )
    workspace_options = [] if workspace == DEFAULT_WORKSPACE else ["--workspace", workspace]
    command = shlex.join(["recpipe", "run", "--config", result.config, *workspace_options])
    print_line(f"To measure it on test and publish: {command}")


def _parse_variants(arguments: list[str]) -> dict[str, dict[str, Any]]:
    """Parse each `LABEL=MODEL KEY=VALUE...`. The words are split and quoted as in a shell."""
    from recpipe.config.load import parse_assignments

    variants = {}
    for argument in arguments:
        try:
            words = shlex.split(argument)
        except ValueError:  # an unclosed quotation
            words = []
        if not words or not all(word.find("=") > 0 for word in words):
            raise UsageError(
                f"--variant {argument!r} is not of the form 'LABEL=MODEL KEY=VALUE...', as in 'wide=gde model.dim=256'."
            )
        label, _, model = words[0].partition("=")
        if label in variants:
            raise UsageError(f"Two variants have the label {label}. Give each --variant its own.")
        variants[label] = {"model.name": model} | parse_assignments(words[1:])
    return variants


def _format_trial_settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items()) or "untuned"
