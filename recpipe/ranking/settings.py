"""Settings of the lists that are evaluated and exported."""

from pydantic import Field, PositiveInt, field_validator

from recpipe.base.settings import SettingsSection
from recpipe.base.stages import MAX_LIST_LENGTH


class ListRules(SettingsSection):
    """The export settings that also apply in evaluation."""

    exclude_seen: bool = Field(
        True, description="Exclude a user's earlier target and negative items; `false` allows repeats."
    )
    block: list[str] = Field([], description="Ids of items that are never shown.")
    allow: list[str] | None = Field(None, description="Ids of the only items that are shown; unset, any may be.")
    max_per_category: PositiveInt | None = Field(None, description="Maximum items of one catalogue category in a list.")
    by_cluster: bool = Field(False, description="Draw each list from the item segments that suit the user's segment.")
    popularity_power: float = Field(
        0.0,
        ge=-1,
        le=1,
        description="Scales every score by this power of item popularity; below 0, lists show more of the tail.",
    )

    @field_validator("block", "allow", mode="before")
    @classmethod
    def _parse_ids(cls, value: object) -> object:
        if value is None:
            return value
        if isinstance(value, str) and "," in value:  # as a single id, it would match no item
            raise ValueError(f"write several ids as [{value}], or one that holds a comma as [{value!r}]")
        ids = value if isinstance(value, list | tuple | set) else [value]
        if invalid_ids := [item_id for item_id in ids if type(item_id) is not int and not isinstance(item_id, str)]:
            raise ValueError(f"an id was read as {invalid_ids[0]!r}, not as text. Put it in quotes")
        return sorted({str(item_id) for item_id in ids})


class ExportSettings(ListRules):
    k: int = Field(50, ge=1, le=MAX_LIST_LENGTH, description="Items per user.")
    similar: int = Field(20, ge=0, le=MAX_LIST_LENGTH, description="Similar items per item; 0 writes none.")
    embeddings: bool = Field(True, description="Write the user and item vectors with their ids, if the model has any.")
    csv: bool = Field(False, description="Also write the release's tables as CSV, for spreadsheets.")
    shard_rows: PositiveInt = Field(2**21, description="About how many list entries are scored and written at a time.")

    @property
    def rules(self) -> ListRules:
        return ListRules.from_stored(vars(self))
