"""Notifies a webhook that a run failed or was held, or that a scheduled run published nothing.

The URL is a secret, so it comes from the environment, and is in no setting, record or message.
"""

import html
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from urllib import request

from recpipe.base.errors import HELD_EXIT_CODE
from recpipe.base.run_warnings import logger
from recpipe.store.redaction import describe_error, is_failure
from recpipe.store.runs.records import RunRecord
from recpipe.store.s3.path import StoragePath

WEBHOOK_URL_VARIABLE = "RECPIPE_WEBHOOK_URL"
_RETRY_DELAYS_SECONDS = (0, 1, 5)  # before each attempt
_TIMEOUT_SECONDS = 10


def explain_no_release(record: RunRecord) -> tuple[str, str] | None:
    """Return a status and a message if a scheduled run published no new release, although it was not failed or held."""
    if not record.scheduled:
        return None
    if record.status == "published" and not record.has_new_release:
        return "unchanged", "The scheduled run published nothing: its lists and model equal the current release's."
    if record.status == "unpublished":
        return "unpublished", f"The scheduled run published nothing. {record.error or 'Publishing was turned off.'}"
    if record.status == "stopped":
        return "stopped", "The scheduled run published nothing: --until stopped it before export."
    return None


def notify_webhook(
    workspace: StoragePath,
    error: str,
    exit_code: int,
    run_id: str | None = None,
    report: str | None = None,
    status: str = "failed",
) -> None:
    """Never raises: a webhook that is down must not hide why the run ended."""
    if not (url := os.environ.get(WEBHOOK_URL_VARIABLE)):
        return
    outcome = {"held": "was held", "failed": "failed"}.get(status, "made no new release current")
    # Chat services read <...> in `text` as mentions and links, and an error may quote the user's data.
    text = html.escape(f"recpipe: a run in {workspace} {outcome}. {error}", False)
    details = {"status": status, "exit_code": exit_code, "error": error, "run_id": run_id, "report": report}
    body = json.dumps({"text": text, "workspace": str(workspace), **details}).encode()
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        time.sleep(delay_seconds)
        failure_reason, is_transient = _post_json(url.strip(), body)
        if not is_transient:
            break
    if failure_reason:
        logger.warning("Could not notify the webhook in %s: %s.", WEBHOOK_URL_VARIABLE, failure_reason)


@contextmanager
def notify_on_error(workspace: StoragePath) -> Iterator[None]:
    """Notify of whatever the block raises, even before a run has begun."""
    try:
        yield
    except BaseException as error:
        if is_failure(error):
            record = getattr(error, "run", None)
            run_id, report = (record.run_id, record.report) if record else (None, None)
            notify_webhook(workspace, describe_error(error), getattr(error, "exit_code", 1), run_id, report)
        raise


def notify_outcome(workspace: StoragePath, record: RunRecord) -> None:
    """Notify of a held run, or of a scheduled one that published nothing."""
    if record.status == "held":
        notify_webhook(workspace, str(record.error), HELD_EXIT_CODE, record.run_id, record.report, "held")
    elif explanation := explain_no_release(record):
        status, message = explanation
        notify_webhook(workspace, message, 0, record.run_id, record.report, status)


def _post_json(url: str, body: bytes) -> tuple[str | None, bool]:
    """Return the reason for a failure, without the URL, and whether it is transient. httpx would log the URL."""
    opener = request.OpenerDirector()  # follows no redirect, which would drop the body and seem to succeed
    for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler(), request.UnknownHandler()):
        opener.add_handler(handler)
    try:
        with opener.open(
            request.Request(url, body, {"Content-Type": "application/json"}), timeout=_TIMEOUT_SECONDS
        ) as response:
            status = response.status
    except OSError, HTTPException:
        return "it is not an http(s) address that answers", True
    except ValueError:
        return "it is not a URL", False
    return None if status < 300 else f"it answered {status}", status >= 500 or status == 429
