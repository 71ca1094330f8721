"""A failed data check stops a run, and `accept` overrides it."""

import polars as pl
import pytest

import recpipe
from recpipe.base.errors import DataError, UsageError
from tests.support import read_stage_table

LEAN = {"cluster.method": "none", "export.similar": 0}


def test_a_bad_extract_stops_the_run_until_it_is_accepted(run, log, workspace):
    first = run(LEAN, model="popular")
    with pytest.raises(DataError, match="freshness"):
        run(LEAN, model="popular", scheduled=True)

    pl.read_csv(log).gather_every(2).write_csv(log)
    with pytest.raises(DataError, match=r"(?s)volume: .*\(50%\).*--accept volume") as error:
        run(LEAN, model="popular")
    failed_record = error.value.run
    assert (error.value.exit_code, failed_record.status) == (3, "failed")
    assert [result.check for result in failed_record.findings if not result.passed] == ["volume"]
    assert read_stage_table(failed_record, "validate", "checks")["passed"].all()
    assert str(recpipe.load(workspace).path) == first.release

    with pytest.raises(UsageError, match="Did you mean volume"):
        run(LEAN, model="popular", accept="volum")
    accepted = run(LEAN, model="popular", accept="volume", until="validate")
    assert [result.check for result in accepted.findings if result.accepted] == ["volume"]
