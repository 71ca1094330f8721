"""Benchmarks, one command each: `python -m benchmarks.GROUP.NAME`. See docs/reference/measurements.md."""

from recpipe.base.process import set_library_defaults

set_library_defaults()
