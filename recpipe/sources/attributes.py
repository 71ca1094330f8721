"""Selects the catalogue columns that describe an item, and infers the kind of each."""

import re
from contextlib import suppress

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.schemas.events import ITEM_ATTRIBUTES
from recpipe.sources import aliases
from recpipe.sources.columns import values
from recpipe.sources.columns.roles import DATE_PATTERN, Roles, find_attribute_column
from recpipe.sources.columns.timestamps import infer_date_order, parse_timestamps
from recpipe.sources.raw_table import RawTable
from recpipe.sources.settings import InputSettings

PREFIX = "attribute:"  # separates the names of attribute columns from those of roles
_DESCRIBING_ROLES = ("title", "category")
_MAX_TEXT_LENGTH = 10_000
_MAX_CATEGORY_WORDS = 4  # the mean number of words in one value of a categorical attribute

# Each pattern matches whole words of a column name.
_STATE = (
    r"stock\w*|\w*instock|inventory|(un|is)?availab\w+|qty|quantity|on ?hand|(is)?active|enabled|status|visible|"
    r"discontinued|deleted|sold ?out|reserved|backorder\w*|warehouse|(last)?updat\w+|(last)?modif\w+|export\w*|"
    r"snapshot|as ?of|sync\w*|version|unnamed|index|row"
)
# A total at the time of the export includes the validation and test events.
_EVENT_TOTALS = (
    r"(sales)?rank|sales|sold|views?|clicks?|orders|purchases|plays|likes|votes?|reviews?|ratings?|stars|score|"
    r"popularity|revenue|count|downloads|best ?seller"
)
_CODE = r"(brand|category|group|seller|store|parent|variant|uu|gu)?id|code|no|key|sku|ean|upc|gtin|isbn\d*|asin|barcode"
_FIRST_DATE = r"releas\w+|publi\w+|launch\w*|creat\w+|added"


def read_attribute_text(table: RawTable, roles: Roles, settings: InputSettings) -> list[pl.Series]:
    """Return the candidate attribute columns of `table` as text, each named `PREFIX` + its attribute."""
    names = {roles[role]: role for role in _DESCRIBING_ROLES if role in roles}
    if (configured := settings.item_columns.attributes) != "auto":
        indices = [find_attribute_column(table, column) for column in configured]
    else:  # without a header, a column of stock counts cannot be told from one of prices
        indices = [*names] + [
            index
            for index, name in enumerate(table.header or [])
            if name and index not in roles.values() and not _matches_words(name, f"{_STATE}|{_EVENT_TOTALS}")
        ]
    columns: dict[str, pl.Series] = {}
    for index in indices:
        name = names.get(index) or table.get_column_name(index)
        if aliases.match_columns([name], aliases.OPTIONAL_LOG["price"]) and "price" not in columns:
            name = "price"
        column = table.get_column(index)
        with suppress(UsageError):  # a nested or binary column
            text = column.cast(pl.String) if column.dtype.is_float() else values.get_column_text(table, index)
            columns.setdefault(name, values.replace_null_markers(text).str.head(_MAX_TEXT_LENGTH))
    return [text.alias(PREFIX + name) for name, text in columns.items()]


def build_attribute_table(items: pl.DataFrame, settings: InputSettings) -> pl.DataFrame:
    """Return the table ITEM_ATTRIBUTES of `items`, which has one row per item and the columns of the candidates."""
    parts = [pl.DataFrame(schema=pl.Schema(ITEM_ATTRIBUTES))]
    for column in sorted(name for name in items.columns if name.startswith(PREFIX)):
        name, rows = column.removeprefix(PREFIX), items.select("item", value=column).drop_nulls()
        if rows.is_empty() or (settings.item_columns.attributes == "auto" and not _is_descriptive(name, rows["value"])):
            continue
        kind, parsed = _parse_attribute(name, rows["value"], settings)
        parts.append(rows.select("item", attribute=pl.lit(name), kind=pl.lit(kind), value=parsed).drop_nulls())
    return pl.concat(parts)


def pivot_attributes(attributes: pl.DataFrame) -> pl.DataFrame:
    """Return one row per described item and one column per attribute: String, Categorical or Float64, by its kind."""
    dtypes = {"text": pl.String(), "category": pl.Categorical(), "number": pl.Float64()}
    items = attributes.select(pl.col("item").unique().sort())
    for (name, kind), rows in attributes.group_by("attribute", "kind", maintain_order=True):
        column = pl.col("value").cast(dtypes[kind]).alias("item attribute" if name == "item" else name)
        items = items.join(rows.select("item", column), on="item", how="left", maintain_order="left")
    return items


def _is_descriptive(name: str, text: pl.Series) -> bool:
    """Return False for a constant, a link, a second identifier, or a date that may change with each export."""
    if name in _DESCRIBING_ROLES:
        return True
    if text.n_unique() == 1 or _holds_mostly(text.str.contains(r"(?i)://|\.(jpe?g|png|gif|webp|html?)$")):
        return False
    if _holds_dates(name, text):
        return _matches_words(name, _FIRST_DATE)
    return not (_matches_words(name, _CODE) and text.n_unique() > 0.9 * len(text))


def _parse_attribute(name: str, text: pl.Series, settings: InputSettings) -> tuple[str, pl.Series]:
    """Return the attribute's kind and values. A date becomes a number of days since 1970."""
    if name in _DESCRIBING_ROLES:
        return ("text" if name == "title" else "category"), text
    if _holds_dates(name, text):
        with suppress(UsageError):  # an ambiguous order of day and month
            times = parse_timestamps(text, settings, infer_date_order(text, settings))[0]
            return "number", (times.dt.epoch("s") / 86_400).cast(pl.String)
    numbers = values.parse_amounts(text, settings.decimal, pl.Float64)
    if _holds_mostly(numbers.is_not_null()) and not _matches_words(name, _CODE):
        return "number", numbers.cast(pl.String)
    labels = text.str.split("|").explode()
    is_short = labels.str.count_matches(r"\S+").sum() <= _MAX_CATEGORY_WORDS * len(labels)
    is_free_text = _matches_words(name, r"\w*(title|name|description)|summary|text") and text.n_unique() > len(text) / 2
    return ("category" if is_short and not is_free_text else "text"), text


def _holds_dates(name: str, text: pl.Series) -> bool:
    is_unix_time = text.str.contains(r"^\d{9,19}$") & _matches_words(name, f"{_FIRST_DATE}|at|date|time\\w*|ts")
    return _holds_mostly(text.str.contains(DATE_PATTERN) | is_unix_time)


def _holds_mostly(mask: pl.Series) -> bool:
    return mask.sum() >= 0.9 * len(mask)


def _matches_words(column_name: str, pattern: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column_name).lower()
    return bool(re.search(rf"\b({pattern})\b", words))
