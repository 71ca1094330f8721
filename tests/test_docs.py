import re
import runpy
from pathlib import Path

import pytest

from recpipe.config.load import load_settings
from recpipe.models.registry import MODELS
from recpipe.schemas.tables import TABLES

ROOT = Path(__file__).parent.parent
DOCS_PAGES = sorted(ROOT.glob("docs/**/*.md"))


def list_link_targets(page):
    """Return the resolved path and the anchor, which may be empty, of each relative link in `page`."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def list_heading_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_settings_page_equals_the_generator_output():
    build_page = runpy.run_path(ROOT / "docs/reference/make_settings.py")["build_page"]
    assert (ROOT / "docs/reference/settings.md").read_text() == build_page()


def test_files_page_names_every_table_and_column():
    text = (ROOT / "docs/reference/files.md").read_text()
    names = {name for tables in TABLES.values() for table, schema in tables.items() for name in (table, *schema.names)}
    assert [name for name in sorted(names) if f"`{name}`" not in text] == []


def test_models_page_names_every_model():
    text = (ROOT / "docs/reference/models.md").read_text()
    assert [name for name in MODELS if f"`{name}`" not in text] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_examples_are_valid_and_differ_from_the_defaults(path):
    assert load_settings(path) != load_settings()


def test_yaml_blocks_are_valid_settings(tmp_path):
    text = "".join(page.read_text() for page in DOCS_PAGES)
    code_blocks = re.findall(r"^```yaml\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert code_blocks
    for block in code_blocks:
        (config_path := tmp_path / "recpipe.yaml").write_text(block)
        assert load_settings(config_path) != load_settings(), block


def test_links_resolve_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *DOCS_PAGES]:
        for path, anchor in list_link_targets(page):
            assert path.exists(), (page, path)
            assert not anchor or anchor in list_heading_anchors(path), (page, path, anchor)


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in list_link_targets(ROOT / "README.md")}
    assert [page for page in DOCS_PAGES if page.resolve() not in linked_paths] == []
