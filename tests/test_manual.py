"""The manual's generated pages are current, and its links lead somewhere."""

import re
import runpy

import pytest
from support import ROOT

REFERENCE = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", REFERENCE["PAGES"], ids=lambda page: page.stem)
def test_a_generated_page_is_current(page):
    assert page.read_text(encoding="utf-8") == REFERENCE["render"](page), "run `make reference`"


@pytest.mark.parametrize("name", ["commands", "events"])
def test_every_flag_and_event_has_a_meaning(name):
    rows = re.findall(r"^\| (`.*?`) \| (.*?) \|", read_prose(REFERENCE["FOLDER"] / f"{name}.md"), re.M)
    assert len(rows) > 30
    assert [subject for subject, meaning in rows if not meaning or meaning.startswith(("[", "None"))] == []


def test_every_setting_has_a_meaning():
    settings = REFERENCE["Settings"]
    assert set(settings.__struct_fields__) - set(REFERENCE["read_field_docstrings"](settings)) == {
        "home",
        "background",
    }


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_prose(page)):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in list_anchors(path)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
