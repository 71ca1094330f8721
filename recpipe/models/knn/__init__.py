"""User-based and item-based nearest neighbours."""
