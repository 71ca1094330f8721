"""Experiments and ablations from the papers that the models implement."""
