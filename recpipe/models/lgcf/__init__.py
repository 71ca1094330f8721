"""LGCF."""
