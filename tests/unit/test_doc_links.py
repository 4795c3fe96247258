"""Every relative link in the README and the manual leads to a file, and to a heading if it names one."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them: lower case, without punctuation, and with a hyphen for each space."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(link, page):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / url.path if url.path else page
    return target.exists() and (not url.fragment or url.fragment in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    links = re.findall(r"]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if not resolves(link, page)] == []


@pytest.mark.parametrize("link", ["missing.md", "docs/stock.md#missing", "#missing"])
def test_a_broken_link_is_noticed(link):
    assert not resolves(link, ROOT / "README.md")
