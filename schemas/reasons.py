"""Values of the quarantine table's `reason` column."""

# Malformed rows. A share above validate.max_rejected_share fails the run.
RAGGED = "ragged row"
UNPARSABLE = "unparsable value"
MISSING_ITEM = "missing item"
OUT_OF_SCALE = "rating out of scale"
IMPLAUSIBLE_TIME = "implausible time"
MALFORMED = (RAGGED, UNPARSABLE, MISSING_ITEM, OUT_OF_SCALE, IMPLAUSIBLE_TIME)

# Rows outside the requested log, which are excluded before any check.
NOT_AN_EVENT = "header or totals row"
FILTERED = "filtered out"
AFTER_AS_OF = "after as-of"
NEGATIVE_LABEL = "negative label"
EXCLUDED = (NOT_AN_EVENT, FILTERED, AFTER_AS_OF, NEGATIVE_LABEL)

# Rows that are normal in real logs, or that a setting excludes. They are only counted.
ANONYMOUS = "missing user"
RETURN = "return"
ZERO_WEIGHT = "zero weight"
DUPLICATE = "duplicate"
RETURNED = "returned purchase"
RARE_USER = "user below minimum"
RARE_ITEM = "item below minimum"

REASONS = (*MALFORMED, *EXCLUDED, ANONYMOUS, RETURN, ZERO_WEIGHT, DUPLICATE, RETURNED, RARE_USER, RARE_ITEM)
