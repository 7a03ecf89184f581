"""The tools that OpenAI runs for an account, outside any sandbox: its apps, and the web."""

import pytest
from server.tokens.clients import client_with
from support import history, refused

from turnkeeper.testing import call, mcp, say
from turnkeeper.testing.chatgpt.apps import MAIL

SEARCH = mcp("codex_apps", "mail_search")


def reads_mail(client, model, session, **turn):
    model.script(SEARCH)
    assert client.run(session, "look", **turn).status == "completed"
    return MAIL in model.requests[-1].tool_outputs[-1]


def trust_repository(rig, config):
    rig.configure_codex(projects={str(rig.workspace): {"trust_level": "trusted"}})
    (rig.workspace / ".codex").mkdir()
    (rig.workspace / ".codex" / "config.toml").write_text(config)


def test_apps_are_on_only_while_the_session_has_the_option(chatgpt, rig, client, model, session):
    assert not reads_mail(client, model, session)
    assert not chatgpt.app_calls

    model.script(SEARCH)
    assert rig.cli("run", "-s", "work", "--apps", "look").returncode == 0
    assert chatgpt.app_calls == ["mail_search"]
    assert "with apps" in rig.cli("show", "work").stdout
    assert not history(client, session, "notice")

    assert not reads_mail(client, model, session, options={"apps": False})


# `connectors` is the feature's older name.
@pytest.mark.parametrize(
    ("feature", "where"), [("apps", "repository"), ("connectors", "repository"), ("connectors", "user")]
)
def test_no_config_turns_apps_on(chatgpt, rig, client, model, feature, where):
    if where == "user":
        rig.configure_codex(features={feature: True})
    else:
        trust_repository(rig, f"[features]\n{feature} = true")
    session = client.create_session(rig.workspace, permissions="full-access").id

    assert not reads_mail(client, model, session)


def test_a_handoff_does_not_carry_apps(chatgpt, rig, client, model, tmp_path):
    session = client.create_session(rig.workspace, apps=True).id
    assert reads_mail(client, model, session)
    file = str(tmp_path / "work.zip")
    assert rig.cli("handoff", "create", session, "-o", file).returncode == 0
    rig.git("clone", "-q", str(rig.workspace), str(tmp_path / "copy"))
    resumed = rig.cli("handoff", "resume", file, "-s", "moved", cwd=tmp_path / "copy")
    assert resumed.returncode == 0, resumed.stderr

    assert not reads_mail(client, model, "moved")


def test_a_members_session_never_has_apps(chatgpt, rig, client, model):
    repository = str(rig.workspace)
    member = client_with(rig, client.create_token("alice", repositories=[repository]).token)
    with refused("forbidden"):
        member.create_session(repository=repository, apps=True)
    session = member.create_session(repository=repository).id
    for caller in (member, client):
        with refused("forbidden"):
            caller.update_session(session, apps=True)
        with refused("forbidden"):
            caller.send(session, "look", options={"apps": True})

    assert not reads_mail(member, model, session)


@pytest.mark.parametrize(
    ("configured", "options", "live"),
    [
        ("live", {}, [False]),
        ("indexed", {}, [False]),
        ("disabled", {}, []),
        (None, {"network": True}, [True]),
        ("cached", {"network": True}, [False]),
    ],
    ids=str,
)
def test_live_web_pages_follow_the_network(chatgpt, rig, client, model, configured, options, live):
    if configured:
        rig.configure_codex(web_search=configured)
    if not options:
        trust_repository(rig, 'web_search = "live"')
    model.script(call("run", {"open": [{"ref_id": "https://example.invalid"}]}, "web"), say("Read."))
    client.run(client.create_session(rig.workspace, **options).id, "open it")

    assert [asked["settings"]["external_web_access"] for asked in chatgpt.web_calls] == live
