"""Schema of the edge weightings that were compared on the validation rows."""

import pyarrow as pa

from recpipe.schemas.fields import TEXT, make_required_schema

WEIGHTING = pa.schema(
    [
        *make_required_schema(weighting=TEXT),
        ("half_life_days", pa.float64()),
        *make_required_schema(validation=pa.float64()),
    ]
)
