"""Every example in the manual is valid, and every link leads somewhere."""

import re

import pytest

from eventstack.program.offline import check_text
from sandbox import REPOSITORY
from tests.support.pages import code_blocks

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*/README.md")])


def blocks(language):
    for page in PAGES:
        for block in code_blocks(page):
            if block.language == language:
                yield pytest.param(block.text, id=f"{page.relative_to(REPOSITORY)}:{block.line}")


# tests/examples/test_catalog.py checks the one that needs a catalog.
CONFIGS = [block for block in blocks("yaml") if "eventstack:" in block.values[0] and "catalogs.md" not in block.id]


@pytest.mark.parametrize("text", CONFIGS)
def test_a_config_example_is_valid(text, tmp_path):
    assert text.startswith("config:")
    errors = map(str, check_text(text, folder=tmp_path).errors)
    # An example cannot hold an encrypted value, or bring its files along.
    assert [error for error in errors if not re.search("has no text named|no file matches", error)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_index_lists_every_page():
    index = REPOSITORY / "docs" / "README.md"
    linked = set(re.findall(r"\]\(([\w-]+\.md)\)", index.read_text()))
    assert {page.name for page in index.parent.glob("*.md")} - linked == {index.name}
