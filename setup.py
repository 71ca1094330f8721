"""Fails the build of a checkout without symbolic links, which would give a package without its pipeline."""

from pathlib import Path

from setuptools import setup

for link in ("recpipe/flows", "recpipe/tasks", "recpipe/schemas"):
    if not (Path(__file__).parent / link).is_dir():
        raise SystemExit(f"{link} is not a link to a directory. Clone again with `git clone -c core.symlinks=true`.")

setup()
