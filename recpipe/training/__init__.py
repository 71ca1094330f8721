"""The shared training loop, its losses and samplers."""
