"""The `input` section of the settings."""

import codecs
import os
import unicodedata
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, PlainValidator, field_validator

from recpipe.base.settings import Auto, SettingsSection
from recpipe.store.s3.path import is_url, parse_path


def _validate_column(value: object) -> object:
    if value is None or value is False or (isinstance(value, str) and value) or (type(value) is int and value > 0):
        return value
    raise ValueError("expected a column name, a position counted from 1, or false for none")


def _normalize_event_type(event_type: object) -> str:
    return unicodedata.normalize("NFKC", str(event_type)).strip().lower()


Column = Annotated[str | int | Literal[False] | None, PlainValidator(_validate_column)]


class Columns(SettingsSection):
    """The column of each role: a name, a 1-based position, or false for none. Unset roles are detected."""

    user: Column = Field(None, description="Column of user ids: a name, or a position from 1.")
    item: Column = Field(None, description="Column of item ids: a name, or a position from 1.")
    rating: Column = Field(None, description="Column of ratings, such as stars; false uses none.")
    weight: Column = Field(None, description="Column of amounts, such as quantity or plays; false uses none.")
    timestamp: Column = Field(None, description="Column of event times; false uses none.")
    event: Column = Field(None, description="Column of event types, such as view or purchase; false uses none.")
    label: Column = Field(None, description="Column that marks positive rows, such as clicked; false uses none.")
    order_id: Column = Field(None, description="Column of order or basket ids; false uses none.")
    price: Column = Field(None, description="Column of unit prices; false uses none.")

    @field_validator("user", "item")
    @classmethod
    def _reject_false(cls, value: Column) -> Column:
        if value is False:
            raise ValueError("this column is required; specify its name or position")
        return value


class ItemColumns(SettingsSection):
    """The column of each role in the catalogue, in the same form as `Columns`."""

    item: Column = Field(None, description="The catalogue's column of item ids.")
    title: Column = Field(None, description="The catalogue's column of titles; false uses none.")
    category: Column = Field(None, description="The catalogue's column of categories; false uses none.")
    available: Column = Field(None, description="The catalogue's column of availability or stock; false uses none.")
    updated: Column = Field(None, description="The catalogue's column of modification times; false uses none.")
    attributes: list[str | int] | Auto = Field(
        "auto", description="The catalogue's columns that describe an item; `auto` detects them."
    )

    def list_roles(self) -> list[tuple[str, Column]]:
        return [(role, column) for role, column in self if role != "attributes"]


class InputSettings(SettingsSection):
    interactions: list[str] = Field(
        [], description="Files, folders or globs that hold the interaction log, here or on S3."
    )
    items: str | None = Field(None, description="Optional item catalogue, for titles, categories and availability.")
    columns: Columns = Field(Columns(), description="Roles of the log's columns, where they are not plain.")
    item_columns: ItemColumns = ItemColumns()
    item_conflicts: Literal["stop", "last", "any"] = Field(
        "stop",
        description="If catalogue rows of one item and date differ in availability: stop, use the last row, "
        "or count the item as available if any row is.",
    )
    filter: str | None = Field(None, description="SQL condition that rows must meet, such as `Country = 'France'`.")
    event_weights: dict[str, float] = Field(
        {},
        description="Weight of each event type; if not listed, 1, or -1 for a type such as dislike or refund. "
        "0 sets a type aside, and below 0 marks a return or a dislike.",
    )
    target_event_types: Annotated[list[str], Field(min_length=1)] | Auto = Field(
        "auto", description="Event types to predict; `auto` is purchases or, in a log without any, every positive type."
    )
    format: Literal["auto", "table", "lists"] = Field(
        "auto", description="Whether a line of text is a row of a table, or lists a user and then their items."
    )
    sheets: list[str] = Field([], description="Sheets of a workbook that hold the log, where several could.")
    encoding: str | None = Field(None, description="Encoding of text that is neither Unicode nor Windows-1252.")
    timezone: str = Field("UTC", description="Zone of times written without an offset, such as Europe/Paris.")
    separator: str | None = Field(None, min_length=1, description="Field separator; unset, it is detected.")
    header: bool | None = Field(None, description="Whether text files have a header; unset, it is detected.")
    decimal: Literal[".", ","] | None = Field(None, description="Decimal mark, where 1,234 could be read two ways.")
    time_format: str | None = Field(
        None, description="strftime pattern of times, such as %d/%m/%Y, where they could be read two ways."
    )
    max_gib: float = Field(4, gt=0, description="Largest file that is read, in GiB once unpacked.")

    @field_validator("event_weights", mode="before")
    @classmethod
    def _normalize_event_types(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        return {_normalize_event_type(event): weight for event, weight in value.items()}

    @field_validator("target_event_types", mode="before")
    @classmethod
    def _normalize_target_types(cls, value: object) -> object:
        if value == "auto" or not isinstance(value, str | int | list | tuple):
            return value
        return [_normalize_event_type(entry) for entry in (value if isinstance(value, list | tuple) else [value])]

    @field_validator("sheets", mode="before")
    @classmethod
    def _convert_sheet_names(cls, value: object) -> object:
        return [str(entry) for entry in (value if isinstance(value, list | tuple) else [value])]

    @field_validator("interactions", mode="before")
    @classmethod
    def _convert_paths(cls, value: object) -> object:
        values = value if isinstance(value, list | tuple) else [value]
        return [os.fspath(entry) if isinstance(entry, os.PathLike) else entry for entry in values]

    @field_validator("interactions", "items", mode="before")
    @classmethod
    def _reject_url_credentials(cls, value: object) -> object:
        """Reject a URL with credentials: settings are stored in run records, reports and Prefect parameters."""
        for entry in value if isinstance(value, list | tuple) else [value]:
            if isinstance(entry, str | os.PathLike) and is_url(entry):
                parse_path(entry)
        return value

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError(f"{value!r} is not a text encoding; try utf-8, cp1252, latin-1 or utf-16") from None
        return codecs.lookup(value).name

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, value: str) -> str:
        try:
            ZoneInfo(value)
        except KeyError, ValueError, OSError:
            raise ValueError(f"{value!r} is not a time zone; use a name such as UTC or Europe/Paris") from None
        return value

    @field_validator("separator")
    @classmethod
    def _normalize_separator(cls, value: str | None) -> str | None:
        if value and set(value) & set('"\r\n'):
            raise ValueError("a separator cannot contain a quote or a line break")
        return "\t" if value in ("tab", r"\t") else value
