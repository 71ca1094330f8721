"""Schedules, notification and retries."""

import errno
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from typer.testing import CliRunner

import recpipe
from recpipe.base.errors import DataError, UsageError
from recpipe.cli.main import app
from recpipe.cli.scheduler import get_next_run_time, run_on_schedule
from recpipe.engine.retries import is_transient
from recpipe.release import notifications

PARIS = ZoneInfo("Europe/Paris")


@pytest.fixture(autouse=True)
def _no_retry_delays(monkeypatch):
    monkeypatch.setattr(notifications, "_RETRY_DELAYS_SECONDS", (0, 0, 0))


def test_daily_schedule_fires_once_a_day_across_daylight_saving_changes():
    due, days = datetime(2024, 1, 1, tzinfo=PARIS), []
    for _ in range(366):
        due = get_next_run_time("30 2 * * *", PARIS, datetime.fromtimestamp(due.timestamp() + 60, PARIS))
        days.append(due.date())
    assert days == [days[0] + timedelta(n) for n in range(366)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("input: {interactions: log.csv}", ["--cron", "nightly"], "not a schedule"),
        ("input: {interactions: log.csv}", ["--cron", "0 0 30 2 *"], "not a schedule"),
        ("input: {interactions: log.csv}", ["--cron", "0 2 * * *", "--timezone", "Paris"], "not a time zone"),
        ("seed: 1", ["--cron", "0 2 * * *"], "names no log"),
        ("sed: 1", ["--cron", "0 2 * * *"], "no setting"),
    ],
)
def test_invalid_schedule_is_rejected_before_the_first_run(text, options, message, tmp_path):
    (config := tmp_path / "recpipe.yaml").write_text(text)
    result = CliRunner().invoke(app, ["schedule", "--config", str(config), *options])
    assert result.exit_code == 2 and message in result.stderr


def test_a_schedule_fires_on_time_and_outlives_a_killed_run(webhook, tmp_path):
    lines, times = [], tmp_path / "times"

    def collect_line(line):
        lines.append(line)
        if len(lines) == 4:
            raise KeyboardInterrupt

    script = f"import os, time; print(time.time(), file=open({str(times)!r}, 'a'), flush=True); os.kill(os.getpid(), 9)"
    with pytest.raises(KeyboardInterrupt):
        run_on_schedule("* * * * * *", PARIS, [sys.executable, "-c", script], tmp_path, collect_line)
    due = [datetime.fromisoformat(line.split()[-1].rstrip(".")).timestamp() for line in lines[::2]]
    assert due[0] < due[1] and all(
        float(start_time) >= due_time for start_time, due_time in zip(times.read_text().split(), due, strict=True)
    )
    assert "signal 9" in webhook.received[0]["error"]


def test_a_run_that_fails_before_it_begins_still_notifies(webhook, tmp_path):
    with pytest.raises(UsageError) as failure:
        recpipe.run(tmp_path / "<!channel>.csv", workspace=tmp_path)
    (sent,) = webhook.received
    assert (sent["status"], sent["exit_code"], sent["error"]) == ("failed", 2, str(failure.value))
    assert "&lt;!channel&gt;" in sent["text"]


@pytest.mark.parametrize(
    ("answers", "post_count", "has_warning"), [([503], 2, False), ([500] * 3, 3, True), ([302], 1, True)]
)
def test_a_webhook_is_retried_only_after_a_transient_failure(
    answers, post_count, has_warning, webhook, tmp_path, caplog
):
    webhook.answers += answers
    notifications.notify_webhook(tmp_path, "Why.", 3)
    log_text = caplog.text
    assert (len(webhook.received), "Could not notify" in log_text) == (
        post_count,
        has_warning,
    ) and webhook.secret not in log_text


@pytest.mark.parametrize("url", ["s3cret", "nothing://s3cret", "http://127.0.0.1:s3cret/", "http://[s3cret"])
def test_a_bad_webhook_url_is_reported_but_not_shown(url, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv(notifications.WEBHOOK_URL_VARIABLE, url)
    monkeypatch.setenv("no_proxy", "*")
    notifications.notify_webhook(tmp_path, "Why.", 3)
    assert "Could not notify" in caplog.text and "s3cret" not in caplog.text


def test_only_transient_io_errors_are_retried():
    wrapped_error = UsageError("Cannot read the log.")
    wrapped_error.__context__ = OSError(errno.ESTALE, "")
    assert all(map(is_transient, [OSError(errno.EIO, ""), TimeoutError(), wrapped_error]))
    assert not any(
        map(is_transient, [None, OSError(errno.ENOSPC, ""), FileNotFoundError(), DataError(), BrokenPipeError()])
    )
