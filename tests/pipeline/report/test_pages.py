"""The pages, in a real browser."""

import re
import shlex
import shutil
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from recpipe.base.errors import DataError
from recpipe.config.load import load_settings, parse_assignments
from recpipe.report import charts, pages
from recpipe.report.leaderboard import render_leaderboard
from recpipe.report.redaction import redact_text
from recpipe.report.sections.provenance import build_reproduction_command
from recpipe.store.runs.records import RunRecord, load_run, save_run
from recpipe.store.workspace import Workspace

DESKTOP, PHONE = 1280, 375
# How many of a chart's dots and lines are visible.
COUNT_VISIBLE_MARKS = """charts => charts.map(chart => [...chart.querySelectorAll('.series .dot, .series .line')]
    .filter(mark => mark.getBoundingClientRect().width > 0)
    .filter(mark => getComputedStyle(mark)[mark.tagName == 'path' ? 'stroke' : 'fill'] != 'none').length)"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("These tests need Chromium: sudo apt-get install chromium")
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def open_page(browser):
    """Opens a file, and fails on any console message, page error, dialog or further request."""
    page, events = browser.new_page(viewport={"width": DESKTOP, "height": 800}), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: events.append(request.url))

    def open_page(path):
        events.clear()
        page.goto(Path(path).as_uri())
        assert events == [Path(path).as_uri()]
        return page

    yield open_page
    page.close()


def read_table_rows(page, title):
    card = page.locator(".card", has=page.locator("h3, summary").get_by_text(title, exact=True))
    return card.locator("tr").evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


@pytest.mark.parametrize(
    ("run_name", "expected_title", "min_chart_count"),
    [("trained", "Published", 12), ("held", "Held", 9), ("failed", "Failed", 2), ("repeated", "nothing changed", 9)],
)
def test_every_outcome_has_a_complete_page_that_fits_a_phone(
    run_name, expected_title, min_chart_count, runs, open_page
):
    page = open_page(getattr(runs, run_name).report)
    assert expected_title in page.inner_text("h1") and "incomplete" not in page.content()
    for width in (DESKTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        marks = page.eval_on_selector_all("svg", COUNT_VISIBLE_MARKS)
        assert len(marks) >= min_chart_count and all(marks)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_header_gives_the_reason_and_the_current_release(runs, open_page):
    for record, reason in ((runs.held, "lift"), (runs.failed, "enough_valid_rows")):
        page = open_page(record.report)
        assert reason in page.inner_text("header") and runs.exact.run_id in page.inner_text("header")
    box = open_page(runs.held.report).locator("#headline table").first.bounding_box()
    assert box["y"] + box["height"] < 800


def test_markup_and_controls_are_escaped_on_the_page(runs, open_page):
    page = open_page(runs.trained.report)
    assert page.locator("script, img").count() == 0
    assert ["user", f"who {runs.markup_text}"] in read_table_rows(page, "How the columns were read")
    for _, _, history, listed in read_table_rows(page, "Sample users")[1:]:
        assert all(f"</td><img src=x>{runs.markup_text}\\u202e\\x1b[2J" in cell for cell in (history, listed))
    assert runs.markup_text in page.locator(".map title").first.text_content()
    assert "\u202e" not in page.content() and "\x1b" not in page.content()


def test_no_page_holds_a_user_id(runs):
    html_files = list(runs.workspace.rglob("*.html"))
    assert len(html_files) == 6
    assert [path for path in html_files if re.search(r"\bu\d{3}&lt;", path.read_text())] == []


def test_messages_samples_and_settings_on_a_page_hold_no_user_id(run, workspace, tmp_path):
    rows = [f"secret{number % 40},i{number % 23},4" for number in range(200)]
    rows += [f"secret1,i{number},4" for number in range(400)] + ["secret2,i1,4,extra", "i1,secret3,99"]
    (path := tmp_path / "private.csv").write_text("\n".join(["user,item,rating", *rows]))
    expectation = {"type": "expect_column_distinct_values_to_be_in_set", "column": "user", "value_set": ["secret4"]}
    for settings in ({"validate.max_rejected_share": 0, "validate.expectations": [expectation]}, {}):
        with suppress(DataError):
            run(settings | {"input.filter": "user <> 'secret5'"}, path, model="popular", until="validate")
    html_files = list(workspace.rglob("*.html"))
    text = "".join(path.read_text() for path in html_files)
    assert len(html_files) == 3 and all(part in text for part in ("ragged row", "user_flood", expectation["type"]))
    assert re.findall(r".{0,60}secret\d", text) == []


@pytest.mark.parametrize(
    "message",
    [
        "The user secret has 40.0% of the events; allowed: at most 10%.",
        "ragged row: 1, first in log.csv at row 3, 'secret,i1,4,extra'",
        "It has no header, and its first row is 1: secret, 2: i1.",
        "The user id secret has been rounded",
    ],
)
def test_user_ids_in_the_messages_of_format_1_records_are_withheld(message):
    assert "secret" not in redact_text(message)


def test_displayed_values_equal_the_parquet_files(runs, open_page):
    record, page = runs.exact, open_page(runs.exact.report)
    stored = {(model, name): rest for model, name, *rest in runs.read_table(record, "evaluate", "metrics").iter_rows()}
    earlier = dict(
        runs.read_table(runs.trained, "evaluate", "metrics").filter(model="gde").select("metric", "value").rows()
    )
    (_, *models), *metric_rows = read_table_rows(page, "Every metric")
    shown = {(model, row[0]): cell for row in metric_rows for model, cell in zip(models, row[1:], strict=True) if cell}
    assert shown == {
        key: f"{value:.4f}" + ("" if low is None else f" ({low:.4f} to {high:.4f})")
        for key, (value, low, high) in stored.items()
    }
    value, low, high = stored["ease", "recall@20"]
    others = [*(stored[name, "recall@20"][0] for name in record.baselines), earlier["recall@20"]]
    expected = [f"{value:.4f}", f"{low:.4f} to {high:.4f}", *(f"{other:.4f}" for other in others)]
    assert read_table_rows(page, "Accuracy on test")[1][1:-1] == expected

    assert [row[1] for row in read_table_rows(page, "The split")[1:]] == [
        f"{runs.read_table(record, 'split', part).height:,}" for part in ("train", "valid", "test")
    ]
    assert [row[:2] for row in read_table_rows(page, "Rows kept and quarantined")[1:]] == [
        ["kept", f"{runs.log.height - 4:,}"],
        ["rating out of scale", "4"],
    ]
    lists = pl.read_parquet(Path(record.release) / "recommendations.parquet")
    event_counts = dict(runs.read_table(record, "validate", "clean")["user"].value_counts().rows())
    profiles = [
        (event_counts[user], [i[1:4] for i in items[:6]]) for user, items in lists.group_by("user").agg("item").rows()
    ]
    samples = read_table_rows(page, "Sample users")[1:]
    assert [row[0] for row in samples] == [f"Sample user {number}" for number in (1, 2, 3, 4)]
    for _, events, _, listed in samples:
        assert (int(events), [part[:3] for part in listed.split("No. ")[1:]]) in profiles

    tips = open_page(runs.trained.report).locator("[aria-label='Training loss'] title").all_text_contents()
    losses = runs.read_table(runs.trained, "train", "history")["loss"].drop_nulls()
    assert [float(tip.rsplit(" ", 1)[1]) for tip in tips] == pytest.approx(losses.to_list(), rel=1e-4)


def test_the_index_links_every_run_and_draws_trends(runs, open_page):
    page = open_page(runs.workspace / "index.html")
    assert [row[2] for row in read_table_rows(page, "Newest first")[1:]] == [
        "published",
        "failed",
        "held",
        "live",
        "published",
    ]
    assert page.locator("[aria-label='recall@20 on test'] .color-0 .dot").count() == 3
    assert all(page.eval_on_selector_all("svg", COUNT_VISIBLE_MARKS))
    page.click(f"a:text({runs.held.run_id!r})")
    assert "Held" in page.inner_text("h1")


def test_a_leaderboard_draws_dots_where_the_values_are(runs, open_page, tmp_path):
    estimates = {runs.markup_text: (0.1, 0.05, 0.15), "b": (0.2, None, None), "c": (0.4, 0.3, 0.5)}
    html = render_leaderboard(runs.markup_text, [], ["model"], [[name] for name in estimates], "recall", estimates)
    (tmp_path / "board.html").write_text(html)
    page = open_page(tmp_path / "board.html")
    a, b, c = page.eval_on_selector_all(".dot[r='4']", "dots => dots.map(dot => dot.cx.baseVal.value)")
    assert (c - b) / (b - a) == pytest.approx(2, rel=1e-3) and page.inner_text("h1") == runs.markup_text


@pytest.mark.parametrize(
    "values", [[0], [0, 0], [-3.5, -3.5], [1e-17, -3e-17], [1, 1 + 1e-15], [5, float("nan"), 3e38], [1] * 5000]
)
def test_any_series_can_be_drawn(values):
    svg = charts.draw_line_chart("title", {"series": list(enumerate(values))}, "x", "y").svg
    assert "nan" not in svg.lower() and "No data" not in svg and len(svg) < 40_000


def test_a_map_of_points_on_a_line_is_drawn_flat():
    svg = charts.draw_bubble_chart("title", [(-1, 1e-17, 5, "0", ""), (1, -2e-17, 5, "1", "")], "").svg
    assert len(set(re.findall(r'cy="(\d+\.\d)', svg))) == 1


def test_the_command_gives_the_same_settings_and_no_webhook():
    overrides = {"input.interactions": ["it's.csv"], "input.separator": "|", "input.columns.user": "007", "export.k": 3}
    settings = load_settings(
        None, overrides | {"model.name": "gde", "model.shrinkage": 1e-7, "export.block": ["a b", "1"]}
    )
    record = RunRecord("run", settings=settings.model_dump(mode="json") | {"hook": "https://example.invalid/secret"})
    words = shlex.split(build_reproduction_command(record, "w"))
    assignments = [value for flag, value in pairwise(words) if flag == "--set"]
    assert (
        load_settings(None, parse_assignments(assignments), {"input.interactions": words[2], "model.name": words[4]})
        == settings
    )
    assert "secret" not in "".join(words)


def test_a_report_error_does_not_change_the_run_status(runs, workspace_copy, monkeypatch):
    workspace, run_id = Workspace(workspace_copy), runs.trained.run_id
    (workspace_copy / load_run(workspace, run_id).artifacts["evaluate"] / "per_user.parquet").write_bytes(b"damaged")
    pages.report_run(workspace, run_id)
    html = (workspace_copy / "runs" / run_id / "report.html").read_text()
    assert "This section is incomplete" in html and "To reproduce this run" in html

    save_run(workspace, RunRecord("99", "published", report=f"runs/{run_id}/report.html"))
    monkeypatch.setattr(pages, "write_page", Mock(side_effect=pl.exceptions.PanicException("a fault")))
    pages.report_run(workspace, "99")
    assert (load_run(workspace, "99").status, load_run(workspace, "99").report) == ("published", None)


def test_the_next_run_reports_on_one_that_was_killed(runs, workspace_copy):
    workspace = Workspace(workspace_copy)
    save_run(workspace, RunRecord("99", "failed", error="The run was killed.", settings=runs.exact.settings))
    pages.report_run(workspace, runs.failed.run_id)
    assert "The run was killed." in (workspace_copy / load_run(workspace, "99").report).read_text()
