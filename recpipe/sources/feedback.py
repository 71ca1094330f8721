"""Whether a row is positive feedback, according to its event type, its label or its rating."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Literal

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.sources import aliases

# Patterns match consecutive whole words of an event type, with or without a space between them.
_DISLIKE = (
    "dis ?like[ds]?|un ?like[ds]?|hate[ds]?|thumbs? ?down|thumbed down|down ?vote[ds]?|voted? ?down|swiped? ?left|"
    "hid(e|es|den)?|(not|no|un|dis) ?interest(ed)?|not ?(for ?me|relevant|helpful|liked?|recommend(ed)?)|irrelevant|"
    "(do ?not|don ?t|did ?not|didn ?t|never) ?(like|show|recommend|want)|(show|see) ?(less|fewer)|less ?like ?this|"
    "negative( ?feedback)?"
)
# "Report viewed" and "block click" are positive, so these words must start and end the type.
_WHOLE_DISLIKE = "((item|product|post|content) )?(block(ed)?|ban(ned)?|report(ed)?)( (item|product|post|content))?"
_REVERSAL = (
    "return(s|ed)?|refund(s|ed)?|cancel(s|l?ed|l?ation)?|charge ?back|void(ed)?|remov(e|es|ed|al)|delet(e|ed|ion)|"
    "(remove|delete)d?(from)?(cart|basket|bag|wishlist|list|favou?rites?|item)|(cart|basket|wishlist)(remove|delete)d?|"
    "order(cancel(l?ed)?|refund(ed)?|return(ed)?)|(cancel|refund|return)(order|item)|"
    "un ?(favou?rite|fav|follow|subscribe|save|star|bookmark|pin|watch|install|wishlist|love|heart)(r?e?d|ned)?|"
    "skip(s|ped)?|dismiss(ed|al)?|reject(ed)?|ignored?|declined?|(not?|non) ?(click|purchase|view)(e?d)?"
)
_PURCHASE_NOUN = "(product|item|order|ecommerce|online|store|in ?app|repeat|checkout|payment)"
_PURCHASE_DONE = "(completed?|placed?|confirm(ed)?|paid|made|success(ful)?|succeeded|finish(ed)?)"
# Matches a whole type, since "begin checkout", "buy button click" and "order viewed" are not purchases.
_PURCHASE = (
    f"({_PURCHASE_NOUN} ?)?((re)?purchase[ds]?|buy|bought|(re)?order(ed|s)?|transactions?|sales?|sold|paid|pay|alipay|"
    f"payment|conversion|book(ing|ed))( ?({_PURCHASE_NOUN}|{_PURCHASE_DONE}|event))?|"
    f"{_PURCHASE_DONE} ?(an? )?(order|purchase|checkout|payment)|check ?out ?{_PURCHASE_DONE}"
)
_NOT_NEGATIVE = r"\b(intro|ads?|recap|credits|policy|visit|visitor|undo|un (hide|block))\b"


MAX_BLANK_LABEL_SHARE = 0.05
MAX_LISTED_EVENT_TYPES = 20  # a column with more distinct values may hold ids, which a message must not quote


def is_dislike(event_type: str) -> bool:
    """Return whether `event_type` states that the user does not want the item."""
    return _contains_words(event_type, _DISLIKE) or bool(re.fullmatch(_WHOLE_DISLIKE, _split_words(event_type)))


def get_default_weight(event_type: str) -> int:
    """Return -1 for a dislike or a reversal (a refund, a removal, a skip), and 1 for any other type."""
    return -1 if is_dislike(event_type) or _contains_words(event_type, _REVERSAL) else 1


def find_negative_types(event_types: pl.Series, event_weights: Mapping[str, float]) -> list[str]:
    """Return the distinct `event_types` that are negative by default and have no entry in `event_weights`."""
    distinct_types = event_types.drop_nulls().unique().sort()
    return [name for name in distinct_types if name not in event_weights and get_default_weight(name) < 0]


def resolve_target_types(event_types: Sequence[str], configured: Sequence[str] | Literal["auto"]) -> list[str] | None:
    """Return the types to predict, among the log's positive `event_types`. None means that all of them are targets."""
    if configured == "auto":
        purchases = [name for name in event_types if re.fullmatch(_PURCHASE, _split_words(name))]
        # Beside a purchase type, a checkout is the step before it.
        targets = purchases or [name for name in event_types if re.fullmatch("check ?out", _split_words(name))]
    elif not (targets := [name for name in event_types if name in configured]):
        is_listed = 0 < len(event_types) <= MAX_LISTED_EVENT_TYPES
        raise UsageError(
            f"input.target_event_types is {list(configured)}, but the log has no positive event of these types. It has "
            f"{', '.join(event_types) if is_listed else f'{len(event_types):,} positive types'}. "
            "Correct the setting or input.columns.event."
        )
    return targets if 0 < len(targets) < len(event_types) else None


def _split_words(event_type: str) -> str:
    return re.sub(r"[\W_]+", " ", event_type).strip()


def _contains_words(event_type: str, pattern: str) -> bool:
    words = _split_words(event_type)
    # Types are stored in lower case, so the words of `ProductDisliked` are joined.
    noun = "(product|item|order|video|track|song|post|content|user|event|purchase|subscription|cart)?"
    return bool(re.search(rf"\b{noun}({pattern}){noun}\b", words)) and not re.search(_NOT_NEGATIVE, words)


def find_negative_labels(labels: pl.Series, column_name: str, is_explicit: bool) -> pl.Series:
    """Return the mask of rows that are not positive. `is_explicit` says that input.columns.label names the column."""
    if aliases.normalize_name(column_name) in aliases.NEGATIVE_FLAG_NAMES:
        return (labels > 0).fill_null(False)
    has_only_positives = 0 < (labels > 0).sum() == labels.count()
    if has_only_positives and not is_explicit and labels.null_count() > MAX_BLANK_LABEL_SHARE * len(labels):
        raise UsageError(
            f"The column {column_name} has only positive labels and {labels.null_count():,} blanks. Choose: --set "
            f"{shlex.quote(f'input.columns.label={column_name}')} if a blank is negative, or "
            "--set input.columns.label=false if every row is positive."
        )
    return (labels <= 0).fill_null(has_only_positives and is_explicit)
