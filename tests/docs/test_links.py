"""Links within the repository. Those to other sites are not followed, as tests have no network."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, links


def target(page: Path, link: str) -> Path:
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def broken(page: Path) -> list[str]:
    def leads_somewhere(link: str) -> bool:
        file, anchor = target(page, link), unquote(urlsplit(link).fragment)
        return file.exists() and (not anchor or anchor in anchors(file))

    return [link for link in links(page) if not urlsplit(link).scheme and not leads_somewhere(link)]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_its_heading(page):
    assert broken(ROOT / page) == []


def test_a_missing_file_picture_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `x.y` key\n[1](#the-xy-key) [2](a.md#z) [3](b.md) ![4](c.png)")
    assert broken(page) == ["a.md#z", "b.md", "c.png"]


def test_the_readme_or_the_contributors_page_links_to_every_page_of_the_manual():
    doors = [ROOT / "README.md", ROOT / "CONTRIBUTING.md"]
    linked = {target(door, link) for door in doors for link in links(door)}
    manual = [page for page in PAGES if page.startswith("docs/")]
    assert manual
    assert [page for page in manual if (ROOT / page).resolve() not in linked] == []


def test_the_pages_that_source_files_name_exist():
    files = [*ROOT.glob("processors/**/*.py"), *ROOT.glob("processors/**/*.yaml")]
    files += [*ROOT.glob("deploy/**/*.yaml"), *ROOT.glob("benchmarks/**/*.py")]
    texts = (file.read_text(encoding="utf-8") for file in files)
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named
    assert named - set(PAGES) == set()
