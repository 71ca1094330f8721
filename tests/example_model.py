"""Registers `examples/next_item` as if it had been copied into `recpipe/models/`."""

from contextlib import contextmanager
from pathlib import Path

import pytest

import recpipe.models
from recpipe.models.registry import MODELS, ModelEntry

EXAMPLE_MODELS = {"next-item": ModelEntry("next_item.model", "NextItemSettings", "Follows category transitions.")}


@contextmanager
def register_example_model():
    with pytest.MonkeyPatch.context() as patch:
        examples_directory = Path(__file__).parent.parent / "examples"
        patch.setattr(recpipe.models, "__path__", [*recpipe.models.__path__, str(examples_directory)])
        for name, entry in EXAMPLE_MODELS.items():
            patch.setitem(MODELS, name, entry)
        yield
