"""Column names by role. A role's aliases are ordered in tiers, and the first tier with a match is used."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

RoleAliases = Mapping[str, Sequence[set[str]]]


def _build_id_names(nouns: str) -> set[str]:
    return {noun + suffix for noun in nouns.split() for suffix in ("id", "idx", "no", "number", "code", "key")}


def _split_names(words: str) -> set[str]:
    return set(words.split())


def _build_flag_names(words: str) -> set[str]:
    return {prefix + word for prefix in ("", "is", "has", "was", "did") for word in words.split()}


_USERS = "user customer cust client member visitor shopper buyer reviewer reader listener viewer player subscriber"
_ITEMS = "item product prod article stock movie film book song track game video content business recipe anime app"
_ITEM_TIERS = [
    _build_id_names(_ITEMS) | _split_names("item iid sku asin isbn"),
    _split_names(_ITEMS) - {"stock", "content"}
    | _build_id_names("artist album venue place location course listing post"),
    _split_names("artist album venue course itemname productname parentasin"),
]

AMBIGUOUS_RATING_NAMES = _split_names("score overall")
# These columns are event types only if they hold keywords.
AMBIGUOUS_EVENT_NAMES = ("feedback", "reaction", "interaction", "activity", "orderstatus", "type")
POSITIVE_FLAG_NAMES = _build_flag_names(
    "click clicked like liked positive relevant purchase purchased bought converted conversion watched interacted"
)
NEGATIVE_FLAG_NAMES = _build_flag_names(
    "dislike disliked negative notinterested skip skipped return returned refund refunded cancelled canceled"
)

LOG: RoleAliases = {
    "user": [
        _build_id_names(_USERS) | _split_names("user uid"),
        _split_names(_USERS) | _build_id_names("account person"),
        _split_names("username email"),
    ],
    "item": _ITEM_TIERS,
    "rating": [_split_names("rating ratings stars starrating userrating bookrating"), AMBIGUOUS_RATING_NAMES],
    "weight": [
        _split_names("weight"),
        _split_names("quantity qty count plays playcount listens listencount clicks views purchases hours playtime"),
    ],
    "timestamp": [
        _split_names("timestamp ts datetime eventtime eventtimestamp unixtime unixreviewtime timestampms timestamputc"),
        _split_names("date time eventdate invoicedate orderdate ordertime purchasedate transactiondate reviewdate")
        | _split_names("createdat occurredat orderedat purchasedat ratedat viewedat playedat"),
    ],
    "event": [
        _split_names("event eventtype eventname action actiontype behavior behaviour behaviortype interactiontype"),
        _split_names("feedbacktype activitytype reactiontype actionname eventaction"),
        *({name} for name in AMBIGUOUS_EVENT_NAMES),
    ],
    "label": [
        _split_names("label target y"),
        POSITIVE_FLAG_NAMES,
        _split_names("feedback reaction response outcome interaction vote thumb thumbs sentiment"),
        NEGATIVE_FLAG_NAMES,
    ],
}

# A detected column of these roles is ignored if it cannot be read, and its name is no evidence of a header.
OPTIONAL_LOG: RoleAliases = {
    "order_id": [
        _build_id_names("order invoice basket transaction receipt purchase") | _split_names("ordernum orderref"),
        _split_names("order invoice basket transaction receipt"),
    ],
    "price": [_split_names("unitprice itemprice productprice priceeach"), _split_names("price saleprice sellingprice")],
}

CATALOGUE: RoleAliases = {
    "item": [_ITEM_TIERS[0], _split_names("id"), *_ITEM_TIERS[1:]],
    "title": [
        _split_names("title itemtitle producttitle movietitle booktitle"),
        _split_names("name itemname productname"),
        _split_names("description label"),
    ],
    "category": [
        _split_names("category categories categoryname productcategory"),
        _split_names("genre genres class"),
        _split_names("department type producttype"),
    ],
    "available": [
        _split_names("available isavailable availability"),
        _split_names("instock isinstock"),
        _split_names("active isactive enabled stock stocklevel inventory"),
    ],
    "updated": [
        _split_names(
            "updated updatedat updatedon lastupdated lastupdate modified modifiedat lastmodified datemodified"
        ),
        _split_names("snapshotdate snapshot asof validfrom exportedat timestamp date"),
    ],
}


@dataclass(frozen=True)
class ColumnAliases:
    """The columns to read: those with an alias of a role, and those that the settings name."""

    roles: RoleAliases
    configured_columns: Sequence[str | int] = ()
    optional_roles: RoleAliases | None = field(default_factory=dict)  # None makes every other column optional

    def list_tier_groups(self) -> list[Sequence[set[str]]]:
        """Return the tiers of each role, and a single-tier group for each configured name."""
        configured_groups = [
            [{normalize_name(name)}] for name in self.configured_columns if isinstance(name, str) and not name.isdigit()
        ]
        # Names of labels, such as "click", are also event types, so they are no evidence of a header.
        return [*(tiers for role, tiers in self.roles.items() if role != "label"), *configured_groups]

    def count_matching_roles(self, row: Sequence[str]) -> int:
        """Return the number of roles that `row` would name as a header."""
        cells = {normalize_name(cell) for cell in row}
        return min(len(cells), sum(any(cells & tier for tier in tiers) for tiers in self.list_tier_groups()))

    def select_columns(self, header: Sequence[str] | None, width: int) -> list[int]:
        """Return the indices of the columns to read. The first is always included, as it identifies a totals row."""
        if header is None:
            return list(range(width))
        words = set(map(normalize_name, map(str, self.configured_columns))).union(
            *(tier for tiers in self.roles.values() for tier in tiers)
        )
        return [
            index
            for index, name in enumerate(header)
            if index == 0 or normalize_name(name) in words or str(index + 1) in words
        ]

    def select_optional_columns(self, header: Sequence[str] | None, width: int) -> list[int]:
        """Return the indices of the other columns to read. No value in them may make a reader fail."""
        required = set(self.select_columns(header, width))
        words = set[str]().union(*(tier for tiers in (self.optional_roles or {}).values() for tier in tiers))
        return [
            index
            for index, name in enumerate(header or [])
            if index not in required and (self.optional_roles is None or normalize_name(name) in words)
        ]


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Map `Customer ID`, `customer_id`, `CustomerID` and RecBole's `customer_id:token` to `customerid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def match_columns(header: Sequence[str], tiers: Sequence[set[str]]) -> list[int]:
    """Return the indices of the columns of `header` in the first of `tiers` that has a match."""
    names = [normalize_name(name) for name in header]
    for tier in tiers:
        if indices := [index for index, name in enumerate(names) if name in tier]:
            return indices
    return []
