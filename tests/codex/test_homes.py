"""What makes a Codex cheap to start and to keep, pinned on the real binary."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from support import codex_processes, homes, outputs

from turnkeeper.testing import shell


def describe_skill(root, description):
    file = root / ".agents" / "skills" / root.name / "SKILL.md"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"---\nname: {root.name}\ndescription: {description}\n---\nDo it.\n")


def watches(rig):
    (codex,) = codex_processes(rig)
    lines = []
    for descriptor in Path(f"/proc/{codex.pid}/fdinfo").glob("*"):
        # Codex may close it meanwhile.
        with suppress(FileNotFoundError):
            lines += descriptor.read_text().splitlines()
    return [line for line in lines if line.startswith("inotify wd")]


def test_codex_watches_no_folder_yet_sees_skills_change_and_has_its_tools(rig, client, model, session):
    describe_skill(rig.workspace, "FIRST-WORDING")
    # Not even root can look into this.
    (unreadable := rig.home / ".agents").symlink_to("x" * 300)
    assert client.run(session, "hi").status == "completed"
    unreadable.unlink()
    assert "FIRST-WORDING" in model.requests[-1].text and not watches(rig)

    describe_skill(rig.workspace, "SECOND-WORDING")
    describe_skill(rig.home, "USERS-WORDING")
    client.run(session, "again")
    assert "SECOND-WORDING" in model.requests[-1].text and "USERS-WORDING" in model.requests[-1].text

    client.sleep(session)
    assert outputs(client, model, session, "pwd") == [f"{rig.workspace}\n"]
    assert not watches(rig)
    model.script(shell(f"pwd; cat {rig.data}/server.json"))
    assert client.wait(client.review(session)).status == "completed"
    (seen,) = model.requests[-1].tool_outputs
    assert f"{rig.workspace}\n" in seen and client.endpoint.token not in seen


def test_later_homes_begin_with_blank_databases_and_keep_no_log(rig, client, session):
    first = client.run(session, "PRIVATE-PROMPT")
    thread = client.session(session).thread_id
    client.sleep(session)
    blanks = {path.name: path.read_bytes() for path in rig.data.glob("codex-databases/*/*")}
    assert first.status == "completed" and {"state_5.sqlite", "thread_history_1.sqlite"} <= blanks.keys()
    for private in ("PRIVATE-PROMPT", thread, str(rig.root)):
        assert not any(private.encode() in content for content in blanks.values())

    assert client.run(session, "go on").status == "completed"
    assert client.session(session).thread_id == thread
    with closing(sqlite3.connect(homes(rig)[0] / "codex" / "logs_2.sqlite")) as logs:
        assert logs.execute("SELECT count(*) FROM logs").fetchone() == (0,)
        assert logs.execute("SELECT count(*) FROM sqlite_master WHERE type = 'trigger'").fetchone() == (1,)
