"""The stand-in for ChatGPT's backend, as the real Codex sees it."""

import json
import select
import socket
import time

import pytest
from support import eventually, history, until

from turnkeeper.testing import Gate, patch, say, shell


@pytest.mark.parametrize("websocket", [True, False])
def test_the_same_steps_drive_the_default_model_in_code_mode(chatgpt, rig, client, model, session, websocket):
    chatgpt.websocket = websocket
    model.script(shell("echo hi"), patch("*** Add File: note.txt\n+hello"), say("Done."))

    assert client.run(session, "write a note").reply == "Done."
    assert (rig.workspace / "note.txt").read_text() == "hello\n"
    last = model.requests[-1]
    assert last.code_mode and "exec_command" not in last.tools
    assert last.prompt == "write a note"
    assert last.tool_outputs[0].endswith("Output:\nhi\n")
    assert ("sec-websocket-key" in last.headers) == websocket


def test_a_steer_interrupts_a_response_on_the_websocket(chatgpt, client, model, session):
    model.script(say("slow", Gate()), say("Steered."))
    turn = client.send(session, "start")
    until(client, turn, "message.delta")
    client.steer(session, "change course")

    assert client.wait(turn).reply == "Steered."
    assert not history(client, session, "retrying")


@pytest.mark.parametrize("websocket", [True, False])
def test_a_full_window_refuses_until_it_resets(chatgpt, client, model, session, websocket):
    chatgpt.websocket = websocket
    resets_at = chatgpt.account.reach_limit()
    assert client.run(session, "one").error.status == 429
    assert not model.requests
    assert f'"resetsAt":{resets_at}' in client.frames(session).decode().replace("\\", "")

    resets_at = chatgpt.account.reach_limit(resets_in=0)
    eventually(lambda: time.time() > resets_at)
    assert client.run(session, "two").reply == "ok"


def test_a_compaction_takes_its_summary_from_a_step(chatgpt, client, model, session):
    client.run(session, "one")
    model.script(say("THE SUMMARY"))
    assert client.wait(client.compact(session)).status == "completed"
    client.run(session, "two")

    [summary] = [item for item in model.requests[-1].body["input"] if item.get("type") == "compaction"]
    assert summary["encrypted_content"] == "THE SUMMARY"


def test_codex_renews_its_login_and_reaches_nothing_but_the_stand_in(chatgpt, rig):
    # A request for any other host would come to this proxy.
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        rig.env |= {"HTTPS_PROXY": address, "HTTP_PROXY": address}
        chatgpt.account.expire_tokens()
        session = rig.client.create_session(rig.workspace).id

        assert rig.client.run(session, "hello").reply == "ok"
        assert not select.select([proxy], [], [], 0)[0]
    assert chatgpt.account.renewals == 1
    assert chatgpt.account.accepts(json.loads((rig.codex_home / "auth.json").read_text()))
