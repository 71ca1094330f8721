"""Schemas of the metrics and of a release's exported tables."""

import pyarrow as pa

from recpipe.schemas.fields import FLOAT, INDEX, TEXT, VECTOR, make_required_schema

_DOUBLE = pa.float64()

METRICS = pa.schema(
    [*make_required_schema(model=TEXT, metric=TEXT, value=_DOUBLE), ("low", _DOUBLE), ("high", _DOUBLE)]
)
PER_USER = make_required_schema(
    user=TEXT,
    cold=pa.bool_(),
    k=INDEX,
    **dict.fromkeys(("recall", "capped_recall", "precision", "ndcg", "map", "mrr", "hit_rate"), _DOUBLE),
)
# squared_error: the sum over the user's test ratings
RATING_ERRORS = make_required_schema(user=TEXT, ratings=pa.int64(), squared_error=_DOUBLE)

# source: model or popularity
RECOMMENDATIONS = make_required_schema(user=TEXT, item=TEXT, rank=INDEX, score=FLOAT, source=TEXT)
SIMILAR_ITEMS = make_required_schema(item=TEXT, similar_item=TEXT, rank=INDEX, score=FLOAT)
FALLBACK = make_required_schema(item=TEXT, rank=INDEX, score=FLOAT)
# barred: the exclusion reason (blocked, unavailable or not allowed), or null for an eligible item
RULES = pa.schema([*make_required_schema(item=TEXT), ("category", TEXT), ("barred", TEXT)])
NAMED_EMBEDDINGS = make_required_schema(side=TEXT, id=TEXT, vector=VECTOR)
PREDICTIONS = pa.schema([("user", TEXT), ("item", TEXT), *make_required_schema(score=FLOAT)])
