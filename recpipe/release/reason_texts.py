"""The text of the column `explanation` for each `Reason`."""

import re

from recpipe.core.events import NO_TYPE, Events
from recpipe.core.reasons import Reason

_TEMPLATES = {
    Reason.TRENDING: "trending",
    Reason.FOLLOWS: "often follows {}",
    Reason.SHARED_USERS: "chosen by users of {}",
    Reason.SIMILAR: "similar to {}",
    Reason.NEW_AND_SIMILAR: "new, and similar to {}",
    Reason.NEW: "new",
    Reason.OWN_ITEM: "in your history",
}
# Each pattern matches a whole event type in lower case, without separators.
_EVENT_TEXTS = {
    "(item|product|page|detail)?view(ed|s)?(item|product)?": "you viewed it",
    "(item|product)?click(ed|s)?": "you clicked it",
    "purchased?|buy|bought|order(ed|s)?|transaction": "you bought it",
    "(add(ed)?(to)?)?(cart|basket)s?": "you added it to your cart",
    "(add(ed)?(to)?)?wishlist|fav(ou?rite)?|saved?": "you saved it",
    "liked?": "you liked it",
    "rated?|rating": "you rated it",
    "play(ed)?|listen(ed)?": "you played it",
    "watch(ed)?": "you watched it",
    "read": "you read it",
}


def format_reason(reason: Reason, source_label: str | None) -> str:
    """Return the text of `reason`. `source_label` is None if the source item may not be named."""
    return _TEMPLATES[reason].format(source_label or "an item in your history")


def format_own_item_reason(events: Events, item: int) -> str:
    """Return the text for the latest target event on `item` in one user's `events`, or else the latest positive one."""
    is_match = (events.items == item) & events.is_positive & (events.types != NO_TYPE)
    for mask in (is_match & events.is_target, is_match):
        if mask.any():
            type_name = re.sub(r"[\W_]", "", events.type_names[int(events.types[mask][-1])].lower())
            for pattern, text in _EVENT_TEXTS.items():
                if re.fullmatch(pattern, type_name):
                    return text
    return _TEMPLATES[Reason.OWN_ITEM]
