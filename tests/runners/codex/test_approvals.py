import shlex

import pytest
from reused_server import own_server, reused_server
from support import both_logins, folder_outside_tmp, history, mcp_server, refused, until

from turnkeeper.runners.agent.approval_policy import is_listed
from turnkeeper.testing import call, mcp, patch, shell

pytestmark = reused_server


@pytest.fixture
def tmp_path():
    with folder_outside_tmp() as root:
        yield root


def escalated(command):
    return shell(command, sandbox_permissions="require_escalated", justification="I need it")


def asking_for(command, **permissions):
    return shell(
        command, sandbox_permissions="with_additional_permissions", additional_permissions=permissions
    )


def decide_all(client, turn, **answer):
    """Approve whatever needs a person, and return those requests."""
    asked = []
    for event in client.follow(turn):
        if event.type == "approval.requested" and event.data["needs_person"]:
            asked.append(event.data)
            client.approve(turn.session_id, event.data["id"], **answer)
    return asked


def decisions(client, session):
    return [
        (event.data["decision"], event.data["by"]) for event in history(client, session, "approval.resolved")
    ]


@own_server
@both_logins
@pytest.mark.parametrize("backend", ["bubblewrap", "codex"])
def test_an_approved_command_gets_what_it_asked_for_and_nothing_private(rig, client, model, backend):
    rig.env["TURNKEEPER_SANDBOX"] = backend
    session = client.create_session(rig.workspace).id
    (rig.workspace / "new.txt").write_text("new")
    model.script(
        asking_for(
            f"curl -s -o got.json {model.url}/models; cat {rig.data}/server.json", network={"enabled": True}
        ),
        escalated(f"git add new.txt && git commit -qm Approved; cat {rig.data}/server.json"),
        patch(f"*** Add File: {rig.root}/outside.txt\n+hi"),
    )
    *downloads, commit, change = decide_all(client, client.send(session, "go"), by="ada")

    asked = [({"network": True}, str(rig.workspace))] if backend == "codex" else []
    assert [(download["grants"], download["cwd"]) for download in downloads] == asked
    assert (commit["grants"], commit["reason"]) == ({"escalated": True}, "I need it")
    assert (change["kind"], change["changes"][0]["diff"]) == ("file", "hi\n")
    # In a sandbox of ours, only the gateway leads out.
    assert (rig.workspace / "got.json").exists() == (backend == "codex")
    assert rig.git("log", "-1", "--format=%s") == "Approved\n"
    assert (rig.root / "outside.txt").exists()
    assert client.endpoint.token not in model.requests[-1].text
    assert decisions(client, session) == [
        ("approve", "ada") if asked else ("deny", "policy"),
        *[("approve", "ada")] * 2,
    ]


@both_logins
def test_a_request_waits_visibly_and_a_denied_one_does_not_run(rig, client, model, session):
    client.run(session, "warm up")
    model.script(escalated("touch made"))
    turn = client.send(session, "go")
    approval = until(client, turn, "approval.requested").data["id"]
    assert client.session(session).state == "waiting"
    assert [pending.id for pending in client.approvals().items] == [approval]
    client.deny(session, approval)
    with refused("approval_not_found"):
        client.approve(session, approval)

    assert client.wait(turn).status == "completed"
    assert not (rig.workspace / "made").exists()
    model.script(escalated("touch made"))
    until(client, turn := client.send(session, "again"), "approval.requested")
    client.interrupt(session)
    assert client.wait(turn).status == "interrupted"
    assert client.approvals().items == []
    assert [decision for decision, _ in decisions(client, session)] == ["deny", "deny"]


@own_server
def test_an_unanswered_request_is_denied_and_the_idle_clock_waits_for_it(rig, client, model):
    rig.env["TURNKEEPER_APPROVAL_TIMEOUT"] = "4"
    rig.env["TURNKEEPER_COMMAND_TIMEOUT_FACTOR"] = "1"
    session = client.create_session(rig.workspace).id
    model.script(escalated("touch made"))
    assert client.run(session, "go", idle_timeout=3).status == "completed"
    assert decisions(client, session) == [("deny", "timeout")]
    assert not (rig.workspace / "made").exists()


@both_logins
def test_standing_answers_settle_requests_without_a_person(rig, client, model):
    session = client.create_session(rig.workspace, allow=["git status"]).id
    model.script(escalated("git status -s"), escalated("touch a"), escalated("touch a"))
    decide_all(client, client.send(session, "go"), scope="session", by="ada")
    client.sleep(session)
    private = asking_for("true", file_system={"read": [str(rig.data / "sessions")]})
    model.script(escalated("touch a"), escalated("git status; touch b"), private)
    client.run(session, "go", options={"approvals": "deny"})

    assert decisions(client, session) == [
        *[("approve", "allow-list"), ("approve", "ada"), ("approve", "session"), ("approve", "session")],
        *[("deny", "policy")] * 2,
    ]
    assert not (rig.workspace / "b").exists()
    assert "it is private" in model.requests[-1].text


@own_server
@both_logins
def test_questions_permissions_and_mcp_requests_get_answers_of_their_own_shape(rig, client, model):
    rig.env["TURNKEEPER_SANDBOX"] = "codex"
    rig.configure_codex(features={"default_mode_request_user_input": True, "request_permissions_tool": True})
    session = client.create_session(rig.workspace, "s", mcp_servers={"m": mcp_server()}).id
    options = [{"label": label, "description": label} for label in ("red", "blue")]
    model.script(
        call(
            "request_user_input",
            {"questions": [{"id": "q", "header": "h", "question": "Which?", "options": options}]},
        ),
        mcp("m", "confirm"),
        mcp("m", "destroy"),
        call("request_permissions", {"permissions": {"network": {"enabled": True}}}),
        shell(f"curl -s {model.url}/models"),
        mcp("m", "confirm"),
    )
    turn = client.send(session, "go")
    requests = (event.data for event in client.follow(turn) if event.type == "approval.requested")

    question = next(requests)
    with refused("invalid_request"):
        client.approve(session, question["id"])
    assert rig.cli("answer", "s", "blue").returncode == 0
    form = next(requests)
    with refused("invalid_request"):
        client.approve(session, form["id"], answers={"count": "many"})
    assert rig.cli("answer", "s", "count=0").returncode == 0
    assert next(requests)["kind"] == "elicitation"
    assert rig.cli("approve", "s").returncode == 0
    assert next(requests)["grants"] == {"network": True}
    client.approve(session, client.approvals().items[0].id)
    next(requests)
    assert rig.cli("deny", "s").returncode == 0

    assert client.wait(turn).status == "completed"
    answered, filled, destroyed, _, downloaded, declined = model.requests[-1].tool_outputs
    assert "blue" in answered and "destroy:" in destroyed and "models" in downloaded and "decline" in declined
    assert 'count": 0' in filled.replace("\\", "")


@pytest.mark.parametrize(
    ("script", "listed"),
    [
        ("git status", True),
        ("git  'status' --short", True),
        ("git statuses", False),
        ("git status; rm x", False),
        ("git status;rm x", False),
        ("git status && rm x", False),
        ("git status | sh", False),
        ("git status\nrm x", False),
        ("git status $(rm x)", False),
        ('git status "`rm x`"', False),
        ("git status > x", False),
        ("git status <(rm x)", False),
        ("git status a#; rm x", False),
        ("git status ''; rm x", False),
        ("git status 'a';rm x", False),
        ("PAGER=evil git status", False),
        ("git status 'unclosed", False),
    ],
)
def test_a_prefix_matches_the_words_of_one_simple_command(script, listed):
    assert is_listed(shlex.join(["/bin/bash", "-c", script]), ["git status"]) == listed


def test_a_prefix_does_not_match_under_a_shell_of_the_models_making():
    assert not is_listed("./bash -c 'git status'", ["git status"])


@pytest.mark.parametrize(
    ("script", "listed"),
    [
        ("git add -A && git commit -m 'a; b && c'", True),
        ("git add x&&git commit||git add y;git commit", True),
        ("git add x && git push", False),
        ("git push && git add x", False),
        ("git add x & git commit", False),
        ("git add x | git commit", False),
        ("git add x && (git commit)", False),
        ("git add x &&> git commit", False),
        ("git add x && git commit > y", False),
        ("git add x && ''", False),
        ("git ';' git commit", False),
        (";", False),
    ],
)
def test_joined_commands_are_listed_if_each_of_them_is(script, listed):
    assert is_listed(shlex.join(["/bin/bash", "-c", script]), ["git add", "git commit"]) == listed


@both_logins
def test_the_reason_for_a_denial_reaches_the_model_with_the_denial(rig, client, model):
    model.script(escalated("true"))
    turn = client.send(client.create_session(rig.workspace).id, "go")
    until(client, turn, "approval.requested")
    assert rig.cli("deny", turn.session_id, "--reason", "Use the staging copy.").returncode == 0

    assert until(client, turn, "approval.resolved").data["reason"] == "Use the staging copy."
    until(client, turn, "turn.ended", status="completed")
    assert model.requests[1].text.count("Use the staging copy.") == 1
