"""docs/architecture.md describes the source as it is."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "turnkeeper"
PAGE = (ROOT / "docs" / "architecture.md").read_text()
PATHS = set(re.findall(r"`([\w/]+(?:\.py|/))`", PAGE))


def test_every_path_that_it_names_exists():
    assert "host/host.py" in PATHS
    assert sorted(path for path in PATHS if not (PACKAGE / path).exists()) == []


def test_it_names_every_package():
    assert {f"{init.parent.name}/" for init in PACKAGE.glob("*/__init__.py")} - PATHS == set()


def test_each_step_of_a_turn_begins_with_a_name_that_its_file_defines():
    steps = re.findall(r"^\| \d+ \| `(\S+)` \| `(\w+)`", PAGE, re.MULTILINE)
    assert len(steps) > 8
    for path, name in steps:
        assert re.search(rf"\b(def|class) {name}\b", (PACKAGE / path).read_text()), (path, name)
