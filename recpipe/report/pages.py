"""Writes a run's report, and the index of all runs."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict

from markupsafe import Markup

from recpipe.base.run_warnings import logger
from recpipe.report import index
from recpipe.report.blocks import Block, Link, Text
from recpipe.report.redaction import get_user_checks, redact_record
from recpipe.report.render import render_navigation, render_page, render_section
from recpipe.report.run_artifacts import RunArtifacts
from recpipe.report.run_listing import format_start_time, load_run_summaries
from recpipe.report.run_summary import get_model_label, get_status_badge, list_attention_items, summarise_run
from recpipe.report.sections.headline import build_headline_blocks
from recpipe.report.sections.provenance import build_provenance_blocks
from recpipe.store import hashing
from recpipe.store.pages import INDEX_PAGE, get_report_location, read_page, write_page
from recpipe.store.runs.records import RunRecord, edit_run_record, list_run_ids, load_run
from recpipe.store.workspace import Workspace

_RECENT_RUN_COUNT = 10


def report_run(workspace: Workspace, run_id: str) -> None:
    """Write the pages for a run that has ended with any status. An error is logged as a warning, not raised."""
    try:
        if record := load_run(workspace, run_id):
            write_report(workspace, record, reuse=all(step.cached for step in record.stages if step.artifact))
            for other in (load_run(workspace, name) for name in list_run_ids(workspace)[-_RECENT_RUN_COUNT:]):
                if other and other.status == "failed" and not other.report:  # killed before it wrote its report
                    write_report(workspace, other)
            write_index(workspace)
    except BaseException as error:
        _log_report_error("The report could not be written", error)
        with suppress(Exception), edit_run_record(workspace, run_id) as record:
            if record.report != get_report_location(run_id):  # a replayed record still names the original's report
                record.report = None


def refresh_pages(run: RunArtifacts) -> None:
    """Rewrite the pages. An existing report is not rewritten if any of its artifacts has been pruned."""
    has_all_artifacts = all(run.open_location(step.artifact) for step in run.record.stages if step.artifact)
    if has_all_artifacts or not read_page(run.workspace, get_report_location(run.record.run_id)):
        write_report(run.workspace, run.record)
    write_index(run.workspace)


def write_report(workspace: Workspace, record: RunRecord, reuse: bool = False) -> None:
    """With `reuse`, the charted sections are copied from a recent report of the same artifacts, if there is one."""
    user_checks, record = get_user_checks(record), redact_record(record)
    run, location = RunArtifacts(workspace, record, user_checks), get_report_location(record.run_id)

    artifacts = [step.artifact for step in record.stages]
    cache_inputs = [artifacts, record.release, record.search, [asdict(result) for result in record.findings]]
    recent_reports = map(get_report_location, reversed(list_run_ids(workspace)[-_RECENT_RUN_COUNT:]) if reuse else ())
    fragments = (
        _render_run_section(run, "headline", "", build_headline_blocks),
        _get_cached_fragment(workspace, cache_inputs, recent_reports, lambda: _render_charted_sections(run)),
        _render_run_section(run, "provenance", "The run", build_provenance_blocks),
    )
    summary = summarise_run(record)
    html = render_page(
        summary.title,
        [summary.reason],
        fragments,
        get_status_badge(record.status).tone,
        [f"run {record.run_id}", f"{format_start_time(record)} UTC", get_model_label(record) or "", *record.tags],
        list_attention_items(record),
        Link("All runs", f"../../{INDEX_PAGE}"),
    )
    write_page(workspace, location, html)
    if record.report != location and record.status != "running":
        with edit_run_record(workspace, record.run_id) as stored_record:
            stored_record.report = location


def write_index(workspace: Workspace) -> None:
    runs = load_run_summaries(workspace, update_cache=True)
    release_runs, latest_run = index.select_release_runs(runs), runs[-1]

    def render_trends() -> Markup:
        return render_section("trends", "Trends", index.build_trend_charts(release_runs))

    fragments = [
        _get_cached_fragment(workspace, release_runs, [INDEX_PAGE], render_trends),
        render_section("runs", "Runs", index.build_run_tables(runs)),
    ]
    link = Link("The latest run's report", latest_run["report"]) if latest_run["report"] else None
    title, tone = f"Runs of {workspace.root.name}", get_status_badge(latest_run["status"]).tone
    write_page(workspace, INDEX_PAGE, render_page(title, index.build_header_lines(runs), fragments, tone, link=link))


def _render_charted_sections(run: RunArtifacts) -> Markup:
    from recpipe.report.sections.charted import CHARTED_SECTIONS  # an unchanged rerun imports no pygal or polars

    sections = {anchor: _render_run_section(run, anchor, *section) for anchor, section in CHARTED_SECTIONS.items()}
    titles = {anchor: title for anchor, (title, _) in CHARTED_SECTIONS.items() if sections[anchor]}
    return Markup().join([render_navigation(titles | {"provenance": "The run"}), *sections.values()])


def _render_run_section(
    run: RunArtifacts, anchor: str, title: str, build_blocks: Callable[[RunArtifacts], Iterable[Block | None]]
) -> Markup:
    """An error, such as a damaged artifact, truncates this section only."""
    section_blocks = []
    try:
        for block in build_blocks(run):
            section_blocks.append(block)
    except BaseException as error:
        _log_report_error(f"The report's {anchor} section is incomplete", error)
        section_blocks.append(Text("This section is incomplete", "The run is not affected.", type(error).__name__))
    return render_section(anchor, title, section_blocks)


def _get_cached_fragment(
    workspace: Workspace, cache_inputs: object, page_locations: Iterable[str], render_fragment: Callable[[], Markup]
) -> Markup:
    """Copy the fragment from the first page that has it for these `cache_inputs`, or else render it.

    A pair of HTML comments with the cache key delimits the fragment. Escaped text cannot contain a comment.
    """
    marker = Markup(f"<!--{hashing.hash_json([cache_inputs, hashing.hash_source()])}-->")
    for location in page_locations:
        if len(parts := read_page(workspace, location).split(marker)) == 3:
            return marker + Markup(parts[1]) + marker
    return marker + render_fragment() + marker


def _log_report_error(message: str, error: BaseException) -> None:
    """Re-raise an interrupt. Polars' `PanicException` is logged like any error, though it is no `Exception`."""
    if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
        raise error
    with suppress(OSError):
        logger.warning("%s (%s). `recpipe report` tries again.", message, type(error).__name__)
