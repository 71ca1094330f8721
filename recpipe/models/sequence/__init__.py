"""Models of the order and the time of events: transitions, repeats and trends."""
