"""LR-GCCF."""
