"""Prints docs/reference/settings.md from the settings classes. `make docs` saves it."""

import json
from typing import Annotated, Literal, get_args, get_origin

from pydantic import BaseModel

from recpipe.config.settings import Settings
from recpipe.models.registry import DEFAULT_MODEL, MODELS
from recpipe.training.settings import TrainingSettings

INTRODUCTION = f"""# Settings

Settings come from a YAML file (`--config`), then `--set section.key=value`, then `--model` and the files named on
the command line; later sources take precedence. An unknown key is an error. Paths in a config file are relative to
that file.

```yaml
input:  {{interactions: [events/*.csv], items: catalogue.csv}}
model:  {{name: lightgcn, dim: 128}}
export: {{k: 20}}
```

A model's own settings sit beside `model.name`, which is `{DEFAULT_MODEL}` by default. `make docs` writes this page.
"""


def list_literal_values(annotation):
    """Return the string literals that a field with this annotation accepts."""
    if get_origin(annotation) is Literal:
        return [value for value in get_args(annotation) if isinstance(value, str)]
    members = get_args(annotation)[:1] if get_origin(annotation) is Annotated else get_args(annotation)
    return [value for member in members for value in list_literal_values(member)]


def format_rows(settings_class, prefix=""):
    for name, field in settings_class.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.default, BaseModel):
            yield from format_rows(type(field.default), f"{key}.")
        elif key not in ("model", "model.name"):
            default = field.default if isinstance(field.default, str) else json.dumps(field.default)
            literal_values = [f"`{value}`" for value in list_literal_values(field.annotation)]
            suffix = f" One of {', '.join(literal_values)}." if len(literal_values) > 1 else ""
            yield f"| `{key}` | {'unset' if field.default is None else f'`{default}`'} | {field.description}{suffix} |"


def format_table(title, rows, caption=""):
    heading = [f"## {title}\n", *([f"{caption}\n"] if caption else [])]
    return "\n".join([*heading, "| Key | Default | Meaning |", "|---|---|---|", *rows, ""])


def build_page():
    training_rows = list(format_rows(TrainingSettings, "model."))
    trained_models = ", ".join(
        f"`{name}`" for name, model in MODELS.items() if issubclass(model.settings_class, TrainingSettings)
    )
    sections = [
        INTRODUCTION,
        format_table("Pipeline", format_rows(Settings)),
        format_table("Training", training_rows, f"Shared by {trained_models}."),
    ]
    model_names_by_rows = {}
    for name, model in MODELS.items():
        model_rows = tuple(row for row in format_rows(model.settings_class, "model.") if row not in training_rows)
        model_names_by_rows.setdefault(model_rows, []).append(name)
    sections += [format_table(", ".join(names), rows) for rows, names in model_names_by_rows.items() if rows]
    return "\n".join(sections)


if __name__ == "__main__":
    print(build_page(), end="")
