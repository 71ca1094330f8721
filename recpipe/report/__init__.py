"""Run reports, the index of runs, and the data that `runs`, `inspect` and `diff` print."""
