"""Every example in the manual is valid, and every link leads somewhere."""

import re

import pytest

from eventstack.cli.offline import check_text
from sandbox import REPOSITORY

PAGES = sorted([REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*/README.md")])


def blocks(language):
    for page in PAGES:
        text = page.read_text()
        for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, match.start()) + 1
            yield pytest.param(match[1], id=f"{page.relative_to(REPOSITORY)}:{line}")


@pytest.mark.parametrize("text", [block for block in blocks("yaml") if "eventstack:" in block.values[0]])
def test_a_config_example_is_valid(text, tmp_path):
    assert text.startswith("config:")
    # An example cannot hold an encrypted value.
    errors = [str(error) for error in check_text(text, folder=tmp_path).errors if "has no text named" not in str(error)]
    assert errors == []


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
