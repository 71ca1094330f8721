"""Replays of a real shop's daily extracts, with injected faults."""
