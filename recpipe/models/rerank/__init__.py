"""The learned reranker and its candidate generators."""
