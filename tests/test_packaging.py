import os
import re
import subprocess
import sys
import typing

import pytest
from support import ROOT

from turnkeeper.api.options import OptionChanges, Options


@pytest.mark.timeout(600)
def test_a_wheel_and_a_git_url_each_install_outside_the_checkout_and_run_the_demo(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    python = tmp_path / "venv" / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "--quiet"]
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", "dist", ROOT)
    for source in (*(tmp_path / "dist").glob("*.whl"), f"git+{ROOT.as_uri()}"):
        run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", source)
        assert "Checked: the tests pass" in run(python.with_name("turnkeeper"), "demo")
        assert "eval" in run(python.with_name("turnkeeper"), "--help")
        run(*pip, "uninstall", "--yes", "turnkeeper")


def test_the_clients_keyword_arguments_are_the_options():
    assert list(typing.get_type_hints(OptionChanges)) == list(Options.__struct_fields__)


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
