"""The types that models, ranking and evaluation share."""
