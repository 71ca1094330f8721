"""GALORE: improves long-tail recall by fine-tuning a model on an augmented graph."""
