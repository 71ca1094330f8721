"""Schemas of the graph and of fitted models. User and item indices follow the sort order of their ids."""

import pyarrow as pa

from recpipe.schemas.fields import FLOAT, INDEX, TEXT, VECTOR, make_required_schema

IMPUTED = make_required_schema(user=TEXT, item=TEXT, rating=FLOAT, kind=TEXT)  # kind: blank or added

USERS = make_required_schema(user=TEXT)
ITEMS = make_required_schema(item=TEXT)
EDGES = pa.schema(
    [
        *make_required_schema(user_index=INDEX, item_index=INDEX, weight=FLOAT, liked=pa.bool_()),
        ("rating", FLOAT),
        ("age", FLOAT),
        *make_required_schema(amount=pa.float64()),
        # Null if every event type is a target type, and absent in format 1.
        ("is_target", pa.bool_()),  # whether the pair has a target event
        ("is_seen", pa.bool_()),  # whether it has a target event or a negative one
    ]
)

# One row per node and side, users first. Also the singular vectors of the spectrum.
EMBEDDINGS = make_required_schema(side=TEXT, index=INDEX, vector=VECTOR)
EIGENVALUES = make_required_schema(value=FLOAT)

# Any other array of a model, as little-endian bytes; a large one takes several rows.
WEIGHTS = make_required_schema(name=TEXT, dtype=TEXT, shape=pa.list_(pa.int64()), data=pa.binary())
HISTORY = pa.schema(
    [*make_required_schema(trial=TEXT, epoch=INDEX), ("loss", pa.float64()), ("validation", pa.float64())]
)
SMOOTHING = make_required_schema(layer=INDEX, side=TEXT, mean=pa.float64(), variance=pa.float64())
CURVES = make_required_schema(chart=TEXT, x_label=TEXT, y_label=TEXT, series=TEXT, x=pa.float64(), y=pa.float64())

# reason: structural or semantic
ADDED_EDGES = make_required_schema(item=TEXT, neighbour=TEXT, reason=TEXT, similarity=FLOAT)
DROP_RATES = make_required_schema(user=TEXT, item=TEXT, rate=FLOAT)  # a row per positive edge, in the graph's order
# A synthetic node has the users of `item`, and `share` is the weight of `item` in its vector.
SYNTHETIC_NODES = make_required_schema(item=TEXT, other_item=TEXT, share=FLOAT)

ASSIGNMENTS = make_required_schema(side=TEXT, id=TEXT, segment=INDEX)
CENTRES = make_required_schema(side=TEXT, segment=INDEX, vector=VECTOR)
SEGMENTS = make_required_schema(side=TEXT, segment=INDEX, size=pa.int64(), typical_items=pa.list_(TEXT))
FITNESS = make_required_schema(side=TEXT, generation=INDEX, best_sse=pa.float64(), mean_sse=pa.float64())
CORRECTION = make_required_schema(user_segment=INDEX, item_segment=INDEX, offset=FLOAT)
