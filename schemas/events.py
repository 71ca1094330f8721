"""Arrow schemas of the interaction log, from ingest to split, and of the item catalogue."""

import pyarrow as pa

_ROW = pa.field("row", pa.int32(), nullable=False)  # 1-based row number within the file
_IDS = [pa.field("user", pa.string()), pa.field("item", pa.string())]
_VALUES = [  # all null where the log has no such column
    pa.field("rating", pa.float32()),
    pa.field("weight", pa.float32()),
    pa.field("timestamp", pa.timestamp("us", "UTC")),
    pa.field("event", pa.string()),
]
_ORDER_VALUES = [pa.field("order_id", pa.string()), pa.field("price", pa.float32())]  # never a reason to reject a row
_RAW = pa.field("raw", pa.string())  # the unparsable text

# `problem` is set if the reader rejects a row, and becomes the row's quarantine reason.
# `file_index` is an index into the `files` list of the ingest result.
EVENTS = pa.schema(
    [
        pa.field("file_index", pa.int32(), nullable=False),
        _ROW,
        *_IDS,
        *_VALUES,
        *_ORDER_VALUES,
        pa.field("problem", pa.string()),
        _RAW,
    ]
)

# Also the schema of train, valid and test. Sorted by ids and values, so that edges are independent of the input order.
# A negative `weight` marks a dislike.
CLEAN = pa.schema(
    [
        *(field.with_nullable(False) for field in _IDS),
        *_VALUES,
        *_ORDER_VALUES,
        # The index among the user's events, by timestamp and then by input order. Null if the log is not a sequence.
        pa.field("position", pa.int32()),
        pa.field("is_target", pa.bool_()),  # whether its type is a target type. Null if every type is one
    ]
)

QUARANTINE = pa.schema(
    [
        pa.field("file", pa.string(), nullable=False),
        _ROW,
        *_IDS,
        *_VALUES,
        _RAW,
        pa.field("reason", pa.string(), nullable=False),
    ]
)

CHECKS = pa.schema(
    [
        pa.field("check", pa.string(), nullable=False),
        pa.field("expectation", pa.string(), nullable=False),  # Great Expectations' name for it
        pa.field("passed", pa.bool_(), nullable=False),
        pa.field("blocking", pa.bool_(), nullable=False),  # whether failing stops the run
        pa.field("failed_rows", pa.int64(), nullable=False),
        pa.field("rows", pa.int64(), nullable=False),
        pa.field("observed", pa.string(), nullable=False),
        pa.field("allowed", pa.string(), nullable=False),
        pa.field("detail", pa.string(), nullable=False),
    ]
)

CATALOGUE = pa.schema(
    [
        pa.field("item", pa.string(), nullable=False),
        pa.field("title", pa.string()),
        pa.field("category", pa.string()),
        pa.field("available", pa.bool_()),  # null if unspecified; only false excludes an item
    ]
)

# One row per item and attribute. kind: text, category (several values are joined by "|") or number.
ITEM_ATTRIBUTES = pa.schema(
    [pa.field(name, pa.string(), nullable=False) for name in ("item", "attribute", "kind", "value")]
)
