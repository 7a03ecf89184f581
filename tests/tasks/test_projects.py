"""Defaults from `turnkeeper.toml` and from the admin's config, and a clone's set-up."""

import os

import pytest
from reused_server import own_server, reused_server
from server.tokens.clients import client_with
from support import eventually
from tasks.agents import commit, finish, works

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.settings import load_settings

pytestmark = reused_server

PROJECT = """
check = "test -f sub/work && grep -q ready prepared"
setup = "echo ready > prepared"
protect = ["/README.md"]
effort = "high"
network = true
"""


def test_the_committed_file_applies_in_full_only_while_its_content_is_trusted(rig, client, model):
    commit(rig, {"turnkeeper.toml": PROJECT, ".gitignore": "prepared\n", "sub/file": ""})
    (rig.workspace / "turnkeeper.toml").write_text('effort = "low"')
    said = rig.cli("run", "-s", "before", "hi").stderr
    assert "without its `setup`, `network`" in said and "turnkeeper trust" in said
    before = client.session("before")
    assert (before.effort, before.network) == ("high", False)

    assert "echo ready" in rig.cli("trust").stdout
    assert client.create_session(rig.workspace).network
    assert not client.create_session(rig.workspace, network=False).network
    model.script(*works("touch work; echo >> ../README.md"), *works("git checkout ../README.md"))
    task = finish(client, "work", rig.workspace / "sub")
    assert [attempt.outcome for attempt in task.attempts] == ["refused", "passed"], task

    commit(rig, {"turnkeeper.toml": PROJECT + "apps = false\n"})
    assert not client.create_session(rig.workspace).network
    commit(rig, {"turnkeeper.toml": "chekc = 1"})
    with pytest.raises(TurnkeeperError, match=r"turnkeeper\.toml at .*chekc"):
        client.create_task("work", rig.workspace)


@pytest.mark.parametrize("line", ['permissions = "workspace-write"', 'profile = "writing"'])
def test_only_the_caller_outranks_a_read_only_codex_config(rig, client, line):
    rig.configure_codex(sandbox_mode="read-only")
    (rig.codex_home / "writing.config.toml").write_text('sandbox_mode = "workspace-write"')
    commit(rig, {"turnkeeper.toml": line})
    rig.cli("trust")

    said = rig.cli("run", "-s", "careful", "hi").stderr
    assert client.session("careful").permissions == "read-only"
    assert said.count("turnkeeper.toml cannot lift that") == 1
    for asked in ({"permissions": "workspace-write"}, {"profile": "writing"}):
        assert client.create_session(rig.workspace, **asked).permissions == "workspace-write"


@own_server
def test_a_member_gets_the_set_up_and_the_check_from_the_admins_config(rig, model):
    url = str(rig.workspace)
    commit(rig, {".gitignore": "prepared\n", "turnkeeper.toml": 'protect = ["README.md"]\nnetwork = true'})
    rig.data.mkdir(exist_ok=True)
    (rig.data / "config.toml").write_text(
        f'[repositories."{url}"]\nsetup = "echo ready >> prepared"\ncheck = "cmp prepared work"\n'
        'effort = "low"\nconfined = false\nenv.A = "1"\n'
    )
    alice = client_with(rig, rig.client.create_token("alice", repositories=[url]).token)
    model.script(
        *works("cp prepared work; echo >> README.md"), *works("git checkout README.md; cp prepared work")
    )
    task = finish(alice, "work", repository=url)

    assert [attempt.outcome for attempt in task.attempts] == ["refused", "passed"], task
    session = alice.session(task.attempts[0].session_id)
    assert (session.confined, session.network) == (True, False)
    own = alice.create_session(repository=url, env={})
    assert (own.confined, own.effort, own.env) == (True, "low", {"A": "1"})
    for fields in ({"setup": "true"}, {"options": {"network": True}}, {"repository": "/other"}):
        with pytest.raises(TurnkeeperError) as raised:
            alice.create_batch([{"input": "work", "repository": url, **fields}])
        assert raised.value.code == "forbidden"


def test_a_clones_failed_set_up_fails_the_turn_and_runs_again_before_the_next(rig, client, model):
    setup = "echo >> runs; test $(wc -l < runs) = 2"
    session = client.create_session(repository=str(rig.workspace), setup=setup)
    turns = [client.send(session.id, "hi", on_failure="continue") for _ in range(3)]
    eventually(lambda: client.turn(session.id, turns[-1].id).ended)

    errors = [client.turn(session.id, turn.id).error for turn in turns]
    assert [error and error.code for error in errors] == ["setup_failed", None, None]
    (runs,) = rig.data.glob("sessions/*/worktree/*/runs")
    assert runs.read_text() == "\n\n"


def test_a_wrong_table_of_the_admins_is_refused_with_its_url(tmp_path):
    (tmp_path / "config.toml").write_text('[repositories."/srv/app"]\nnetwork = "yes"\n')
    with pytest.raises(TurnkeeperError, match=r"/srv/app.*network"):
        load_settings({"TURNKEEPER_HOME": str(tmp_path)})


@pytest.mark.parametrize("confined", [False, True])
def test_a_clones_set_up_has_the_network_unless_the_session_is_confined(rig, client, confined):
    setup = "readlink /proc/self/ns/net > network"
    session = client.create_session(repository=str(rig.workspace), setup=setup, confined=confined)
    client.run(session.id, "hi")
    (seen,) = rig.data.glob("sessions/*/worktree/*/network")
    assert (seen.read_text().strip() == os.readlink("/proc/self/ns/net")) is not confined
