"""The column types that the schemas share."""

import pyarrow as pa

TEXT, INDEX, FLOAT = pa.string(), pa.int32(), pa.float32()
VECTOR = pa.list_(FLOAT)


def make_required_schema(**types: pa.DataType) -> pa.Schema:
    """Return a schema in which no column is nullable."""
    return pa.schema(pa.field(name, type_, nullable=False) for name, type_ in types.items())
