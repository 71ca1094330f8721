"""Model and hyperparameter selection on validation data: `auto`, `compare` and `tune`."""
