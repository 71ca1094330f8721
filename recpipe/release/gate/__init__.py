"""The checks that decide whether a release is published or held."""
