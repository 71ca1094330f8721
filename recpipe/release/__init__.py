"""Building, gating and querying releases."""
