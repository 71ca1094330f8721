"""Listing, promotion, rollback, reading and retention of releases."""
