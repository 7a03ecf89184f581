"""In a folder of the user's, an agent cannot make what git or another agent would later obey."""

import contextlib
import os

from agents.started_agent import plan
from support import eventually

from turnkeeper.agents.process import is_guarded, start_agent
from turnkeeper.codex.process import discard_homes
from turnkeeper.sandbox.commands import run_inside

NAMES = (".git", ".claude", ".gemini", ".mcp.json", ".own")


@contextlib.contextmanager
def running(rig, launch):
    home, process = start_agent(rig.data / "homes", launch)
    try:
        eventually(home.sandbox.list_processes)
        yield home
    finally:
        discard_homes([home.folder])
        process.alive()


def run(home, script):
    output = []
    run_inside(home.sandbox, ["/bin/sh", "-c", script], timeout=30, on_output=lambda *out: output.append(out))
    return b"".join(chunk for descriptor, chunk in output if descriptor == 1).decode()


def test_missing_settings_cannot_be_made_and_nothing_is_left_behind(rig):
    own = {"command": ["cat"], "repository_settings": [".own"], "instructions_file": "OWN.md"}
    rig.configure(agents={"own": own})
    (rig.workspace / "OWN.md").write_text("The top's rule.")
    (folder := rig.workspace / "part").mkdir()
    (folder / ".agents").mkdir()
    attempt = f"for n in {' '.join(NAMES)}; do rmdir $n; mkdir -p $n/hooks && echo $n; done; echo tried"

    with running(rig, plan(rig, "own", folder)):
        launch = plan(rig, "own", folder)
        stack = contextlib.ExitStack()
        home = stack.enter_context(running(rig, launch))
    with stack:
        assert run(home, attempt) == "tried\n", "the end of one session frees nothing for another"
        assert is_guarded(home, launch)
        assert f"{folder}/." not in run(home, "ls -l /proc/[0-9]*/fd/"), "no lock leads outside"
        assert "The top's rule." in (launch.home / "OWN.md").read_text()
        assert rig.git("status", "--short") == "?? OWN.md\n"

        (folder / ".claude" / "settings.json").write_text("{}")
        (folder / ".gemini").rmdir()
        assert not is_guarded(home, launch)
    assert sorted(os.listdir(folder)) == [".agents", ".claude"], "what the user made or used stays"
