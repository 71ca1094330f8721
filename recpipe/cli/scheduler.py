"""Starts a run at each time of a cron expression."""

import subprocess
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, tzinfo

from cronsim import CronSim, CronSimError

from recpipe.base.errors import UsageError
from recpipe.release.notifications import notify_webhook
from recpipe.store.s3.path import StoragePath

_POLL_INTERVAL_SECONDS = 20  # the clock may be reset, or advance while the machine is suspended


def get_next_run_time(cron: str, zone: tzinfo, after: datetime) -> datetime:
    """As in Debian's cron, a fixed time that a clock change skips or repeats comes once."""
    try:
        return next(CronSim(cron, after.astimezone(zone)))
    except (CronSimError, StopIteration) as error:
        raise UsageError(
            f"--cron {cron!r} is not a schedule ({str(error) or 'it matches no date'}). Give minute, hour, day, month "
            "and weekday, as in '30 2 * * *'."
        ) from None


def run_on_schedule(
    cron: str, zone: tzinfo, command: Sequence[str], workspace: StoragePath, print_line: Callable[[str], None]
) -> None:
    """Run `command` on time until interrupted. A time that passes while it is running is skipped.

    Each run is a new process, so it reads the current settings and code, and a crash does not stop the schedule.
    """
    next_run_time = datetime.now(UTC)
    while True:
        next_run_time = get_next_run_time(cron, zone, max(next_run_time, datetime.now(UTC)))
        print_line(f"Next run at {next_run_time.isoformat()}.")
        while (remaining_seconds := next_run_time.timestamp() - time.time()) > 0:
            time.sleep(min(remaining_seconds, _POLL_INTERVAL_SECONDS))
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
            try:
                exit_code = process.wait()
            finally:
                process.terminate()
        print_line(f"The run of {next_run_time.isoformat()} ended with exit code {exit_code}.")
        if exit_code < 0:  # a run that was not killed has notified the webhook itself
            notify_webhook(
                workspace, f"The run was killed by signal {-exit_code}. Check that the machine has the memory.", 1
            )
