import re
from pathlib import Path

import pytest

from . import settings_page

REPO = Path(__file__).parents[1]


def test_the_settings_page_is_what_the_traits_say():
    assert settings_page.PAGE.read_text() == settings_page.current(), "Run: python -m tests.settings_page"


@pytest.mark.parametrize(
    "page", sorted([*REPO.glob("*.md"), *REPO.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                path
            )
