"""Settings, cost and search space of `recpipe.models.lr_gccf`."""

from pydantic import Field

from recpipe.training.settings import Layers, PropagationSettings


class LRGCCFSettings(PropagationSettings):
    layers: Layers = Field(2, description="Hops over the graph; each widens the output by `dim`. 0 is BPR-MF's model.")
    residual: bool = Field(True, description="Score with every layer; `false` uses the last alone (L-GCCF).")
    nonlinear: bool = Field(False, description="Put a learned matrix and a LeakyReLU after each hop.")

    @property
    def width(self) -> int:
        return self.dim * (self.layers + 1 if self.residual else 1)
