"""Settings of the augment stage."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from recpipe.base.settings import Auto, SettingsSection

_PAPER_DEFAULTS = {"neighbours": 3, "edge_weight": 1.0, "oversampling": 0.0}


class AugmentSettings(SettingsSection):
    method: Literal["auto", "none", "galore"] = Field(
        "auto",
        description="`galore` improves long-tail recall. `auto` is `none`, unless the model `auto` selects GALORE "
        "on validation.",
    )
    allowance: float = Field(
        0.01,
        ge=0,
        lt=1,
        description="Maximum relative loss of overall Recall@20 and NDCG@20 in exchange for tail recall.",
    )
    form: Literal["improved", "paper"] = Field(
        "improved",
        description="`paper` links tail items to head items only, by the raw count of shared users. Its defaults "
        "are 3 `neighbours`, an `edge_weight` of 1 and no `oversampling`.",
    )

    structural: bool = Field(True, description="Link each tail item to the items that share most users with it.")
    semantic: bool = Field(True, description="Link each tail item to the nearest items in its cluster of embeddings.")
    drop: Literal["adaptive", "uniform", "undersample", "none"] = Field(
        "adaptive",
        description="Edge dropout in each epoch. `adaptive` drops edges to a user's more popular items; `uniform` "
        "drops any edge at the same mean rate; `undersample` drops edges to head items, also from the "
        "loss.",
    )
    synthesis: bool = Field(True, description="Train on synthetic items, each a mix of a tail item and another.")
    hard_negatives: bool = Field(True, description="Interpolate each negative towards the positive item.")
    two_stage: bool = Field(True, description="Fine-tune the trained model; `false` trains from a new initialisation.")
    oversampling: float = Field(
        0.4, ge=0, le=1, description="A positive's loss weight is its item's popularity to minus this power."
    )

    neighbours: int = Field(5, ge=1, le=100, description="Added edges of each type per tail item.")
    edge_weight: PositiveFloat = Field(
        3.0, le=100, description="Weight of an added edge; a typical positive edge has 1."
    )
    clusters: Annotated[int, Field(ge=1, le=256)] | Auto = Field(
        "auto", description="Item clusters for the semantic edges; `auto` is the larger of 32 and one per 1,500 items."
    )
    drop_rate: float = Field(
        0.1, ge=0, le=1, description="Probability of dropping the edge to a user's most popular item."
    )
    synthesis_rate: float = Field(0.1, ge=0, le=1, description="Synthetic items for each tail item.")
    epochs: PositiveInt | Auto = Field(
        "auto", description="Second-stage epochs; `auto` is a third of the first stage's."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_form_defaults(cls, value: Any) -> Any:
        return _PAPER_DEFAULTS | value if isinstance(value, dict) and value.get("form") == "paper" else value
