import pytest
from server.tokens.clients import client_with
from support import history, refused, until

from turnkeeper.api.auth import Caller, Grants
from turnkeeper.api.options import Skill
from turnkeeper.api.sessions import NewSession, NewTurn
from turnkeeper.server import permissions
from turnkeeper.testing import Rig, code, patch, say, shell

URL = "https://git.example/app.git"
ALICE = Caller("alice", admin=False, grants=Grants(repositories=[URL], actions=["lab", "deploy.status"]))


@pytest.fixture
def alice(rig, client):
    yield client_with(rig, client.create_token("alice", repositories=[str(rig.workspace)]).token)
    client.revoke_token("alice")


@pytest.mark.parametrize(
    "options",
    [
        {"permissions": "full-access"},
        {"network": True},
        {"writable": ["/srv"]},
        {"allow": ["git"]},
        {"env": {"LD_PRELOAD": "x.so"}},
        {"secrets": {"PATH": "/somewhere"}},
        {"shell": {"CODEX_HOME": "/srv"}},
        {"mcp_servers": {"x": {"command": "sh"}}},
        {"mcp_servers": {"x": {"url": "http://internal.example"}}},
        {"actions": ["deploy"]},
        {"actions": ["lab.read", "deploy.ship"]},
    ],
    ids=str,
)
def test_what_a_member_may_not_set_is_refused_at_creation_in_a_change_and_in_a_turn(options):
    for vet, body in (
        (permissions.authorize_session, NewSession(repository=URL, **options)),
        (permissions.authorize_options, options),
        (permissions.authorize_turn, NewTurn(input="go", options=options)),
    ):
        vet(Caller(), body)
        with refused("forbidden"):
            vet(ALICE, body)


def test_a_member_gets_a_confined_clone_of_a_listed_repository_and_nothing_else():
    allowed = NewSession(repository=URL, ref="dev", model="m", actions=["lab.read", "deploy.status"])
    assert permissions.authorize_session(ALICE, allowed).confined
    for place in ({"workspace": "/srv"}, {"repository": f"{URL}/../x"}, {"repository": URL, "setup": "sh"}):
        with refused("forbidden"):
            permissions.authorize_session(ALICE, NewSession(**place))
    permissions.authorize_options(ALICE, {"confined": True, "network": False})
    for change in ({"confined": False}, {"an_option_of_next_year": 1}):
        with refused("forbidden"):
            permissions.authorize_options(ALICE, change)


def test_a_members_commands_work_in_its_clone_and_read_nothing_else(rig, client, model, alice):
    (rig.home / "notes").write_text("the operator's notes")
    skill = Skill("greet", "the skill's text", "How to greet")
    session = alice.create_session(repository=str(rig.workspace), skills=[skill]).id
    outside = (rig.home / "notes", rig.workspace / "README.md", rig.data / "server.json")
    probe = (
        f"for f in {' '.join(map(str, outside))}; do cat $f >/dev/null 2>&1 && echo read $f; done; "
        "touch .git/x; "
        "echo hi > made; echo t > $TMPDIR/t; "
        f"cat $TMPDIR/t {rig.data}/homes/*/*/greet/SKILL.md; "
        "git status --short; rg -c scratch README.md"
    )
    model.script(patch("*** Add File: patched\n+yes"), shell(probe), say("done"))
    assert alice.run(session, "work").reply == "done"

    output = model.requests[-1].tool_outputs[-1].partition("Output:\n")[2]
    assert output.startswith("t\n") and output.endswith("the skill's text\n?? made\n?? patched\n1\n"), output
    assert [file.path for file in alice.diff(session).files] == ["made", "patched"]
    assert not list(rig.data.glob("sessions/*/worktree/*/.git/x"))
    alice.create_handoff(session, rig.root / "handoff.zip")
    with refused("forbidden"):
        alice.create_handoff(session, rig.root / "handoff.zip", check="true")

    reader = alice.create_session(
        repository=str(rig.workspace), permissions="read-only", model="gpt-5.6-sol"
    ).id
    command = f"cat README.md {outside[0]}; touch no"
    model.script(code(f"text((await tools.exec_command({{cmd: '{command}'}})).output)"), say("done"))
    alice.run(reader, "look, in code mode")
    output = model.requests[-1].tool_outputs[-1]
    assert "A scratch" in output and "operator's notes" not in output and "Read-only" in output, output

    client.update_token("alice", repositories=[])
    with refused("forbidden"):
        alice.fork(reader)


def test_a_link_that_a_member_plants_does_not_get_our_files_read_to_the_model(rig, client, model, alice):
    ruled = rig.repository("ruled")
    (ruled / "AGENTS.md").write_text("the repository's own rules")
    rig.git("add", ".", cwd=ruled)
    rig.git("commit", "-qm", "Rules", cwd=ruled)
    client.update_token("alice", repositories=[str(ruled)])
    session = alice.create_session(repository=str(ruled)).id
    (rig.data / "private").write_text("the server's own words")
    model.script(shell(f"ln -sf {rig.data}/private AGENTS.md"), say("done"))
    alice.run(session, "plant it")
    assert "own rules" in model.requests[0].text
    alice.sleep(session)
    for again in ({}, {"new_thread": True}):
        assert alice.run(session, "go on", **again).status == "completed"
        alice.sleep(session)
    alice.run(session, "/cat AGENTS.md")
    assert "own words" not in str([request.text for request in model.requests] + history(alice, session))


@pytest.fixture
def own_rig(tmp_path, model):
    with Rig(tmp_path / "own", model.url) as rig:
        yield rig


def test_only_an_admin_approves_a_way_out_of_a_members_sandbox(own_rig, model):
    rig = own_rig
    # A sandbox of ours has no way out to ask for.
    rig.env["TURNKEEPER_SANDBOX"] = "codex"
    client = rig.client
    alice = client_with(rig, client.create_token("alice", repositories=[str(rig.workspace)]).token)
    session = alice.create_session(repository=str(rig.workspace)).id
    more = {
        "sandbox_permissions": "with_additional_permissions",
        "additional_permissions": {"network": {"enabled": True}},
    }
    model.script(
        shell("echo free", sandbox_permissions="require_escalated"), shell("echo out", **more), say("done")
    )
    turn = alice.send(session, "go")
    approval = until(alice, turn, "approval.requested", needs_person=True).data["id"]

    assert [pending.id for pending in alice.approvals().items] == [approval]
    with refused("forbidden"):
        alice.approve(session, approval)
    client_with(rig, client.create_token("ops", "admin").token).approve(session, approval, by="someone else")
    assert alice.wait(turn).reply == "done"
    resolved = [
        (event.data["decision"], event.data["by"]) for event in history(alice, session, "approval.resolved")
    ]
    assert resolved == [("deny", "policy"), ("approve", "ops")]
