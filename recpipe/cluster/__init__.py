"""GraphKGA: genetic k-means on embeddings, and the scorers that use its segments."""
