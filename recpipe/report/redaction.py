"""Removes from a run record the text that can quote the log, and so a user id, before a page shows it.

Text is selected by its source, not by matching ids: a failed run has no id map, and numeric ids match any number.
"""

import json
import re
from dataclasses import replace

from recpipe.store.runs.records import CheckResult, RunRecord

WITHHELD = "(withheld)"
_PATTERNS = (
    (re.compile(r"(Your expectation .*? is not met): .*"), r"\1."),
    (re.compile(r"([Tt]he) user .*? has (?=[\d.]+% of the events)", re.DOTALL), r"\1 most active user has "),
    (re.compile(r"The (user id|number) \S+"), rf"The \1 {WITHHELD}"),
    (re.compile(r"(its first row is|Its columns are:|not a usable condition:) .*", re.DOTALL), rf"\1 {WITHHELD}."),
    # Messages quote input values with `repr`. 'ID' is a placeholder in advice.
    (re.compile(r"""(?<!\w)(?!'ID')b?(['"])(?:\\.|(?!\1)[^\\\n])*\1(?!\w)"""), WITHHELD),
)


def redact_text(text: str) -> str:
    for pattern, replacement in _PATTERNS:
        text = pattern.sub(replacement, text)
    return text


def redact_record(record: RunRecord) -> RunRecord:
    """Return a copy without input values in its messages, `input.filter`, or expectations about the user column."""
    settings = dict(record.settings)
    if settings.get("input", {}).get("filter"):
        settings["input"] = settings["input"] | {"filter": WITHHELD}
    if user_checks := get_user_checks(record):
        settings["validate"] = settings["validate"] | {"expectations": WITHHELD}

    def redact_check_result(result: CheckResult) -> CheckResult:
        if result.check in user_checks:
            result = replace(result, observed=WITHHELD, allowed=WITHHELD)
        return replace(result, observed=redact_text(result.observed), detail=redact_text(result.detail))

    return replace(
        record,
        settings=settings,
        error=record.error and redact_text(record.error),
        warnings=[redact_text(warning) for warning in record.warnings],
        findings=[redact_check_result(result) for result in record.findings],
    )


def get_user_checks(record: RunRecord) -> frozenset[str]:
    """Return the names of the `validate.expectations` that refer to the user column."""
    if not (expectations := record.settings.get("validate", {}).get("expectations")):
        return frozenset()
    from recpipe.data.validation.expectations import get_expectation_name  # imports polars

    return frozenset(get_expectation_name(entry) for entry in expectations if re.search(r"\buser\b", json.dumps(entry)))
