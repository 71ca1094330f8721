from typing import ClassVar

from pydantic import Field

from recpipe.training.settings import ModelSettings


class NextItemSettings(ModelSettings):
    uses_events: ClassVar[bool] = True
    uses_item_features: ClassVar[bool] = True

    decay: float = Field(0.5, gt=0, le=1, description="Weight of an event relative to the one after it.")
