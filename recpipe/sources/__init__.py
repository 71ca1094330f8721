"""Reads the interaction log and the catalogue into typed tables."""
