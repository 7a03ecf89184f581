import os
import socket

import pytest
from support import history, need

from turnkeeper.testing import Rig, ScriptedModel, cut, failed, http_error, say, stall

LLAMA_CONTEXT = {"type": "exceed_context_size_error", "n_ctx": 8192}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with ScriptedModel() as model, Rig(tmp_path_factory.mktemp("faults"), model.url) as rig:
        rig.configure_codex(model_providers={"scripted": {"stream_idle_timeout_ms": 1500}})
        yield rig.client, model, rig.client.create_session(rig.workspace).id


@pytest.mark.parametrize(
    ("step", "code", "retryable"),
    [
        (http_error(401), "provider_unauthorized", False),
        (http_error(429), "provider_rate_limited", True),
        (http_error(429, type="usage_limit_reached"), "provider_quota_exceeded", False),
        (http_error(500), "provider_error", True),
        (http_error(503, code="server_is_overloaded"), "provider_overloaded", True),
        (http_error(404), "provider_rejected", False),
        (http_error(400, "unknown parameter"), "provider_rejected", False),
        (
            http_error(400, "the request exceeds the available context size", **LLAMA_CONTEXT),
            "context_full",
            False,
        ),
        (cut("half"), "provider_stream_failed", True),
        (stall("half"), "provider_stream_failed", True),
        (failed("context_length_exceeded"), "context_full", False),
    ],
)
@pytest.mark.xdist_group("faults")
def test_a_fault_has_its_code_and_no_reply_and_the_session_goes_on(faulty, step, code, retryable):
    client, model, session = faulty
    model.fallback = step
    turn = client.run(session, "go")
    assert (turn.status, turn.reply, turn.error.code, turn.error.retryable) == (
        "failed",
        None,
        code,
        retryable,
    )
    assert (turn.error.layer, turn.error.trace_id) == ("provider", turn.trace_id)
    model.fallback = say("fine")
    assert client.run(session, "again").reply == "fine"


def test_a_retry_is_an_event_and_its_abandoned_text_is_not_doubled(rig, model):
    rig.configure_codex(model_providers={"scripted": {"stream_max_retries": 2}})
    model.script(
        cut("The answer "), say("The answer ", "is 42."), cut("Try one"), cut("Try two"), cut("Try three")
    )
    run = rig.cli("run", "-s", "s", "go")

    assert (run.returncode, run.stdout) == (0, "The answer is 42.\n")
    assert "The answer" not in run.stderr
    assert history(rig.client, "s", "retrying")[0].data["code"] == "provider_stream_failed"
    assert rig.client.run("s", "again").partial == "Try three"


def test_an_unreachable_provider_fails_even_if_the_user_asked_for_endless_retries(rig, client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        provider = {"base_url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1", "stream_max_retries": 1}
        rig.configure_codex(
            model_providers={"scripted": provider}, features={"unbounded_connection_retries": True}
        )
        turn = client.run(client.create_session(rig.workspace).id, "go")
    assert (turn.status, turn.error.code, turn.error.retryable) == ("failed", "provider_unreachable", True)


def test_a_real_model_holds_a_two_turn_conversation(rig, client):
    url = need(
        os.environ.get("TURNKEEPER_TEST_PROVIDER_URL"), "TURNKEEPER_TEST_PROVIDER_URL names no provider"
    )
    # Codex's own instructions would take a small model a minute to read.
    (rig.codex_home / "short.md").write_text("You are a helpful assistant.")
    rig.env["SCRIPTED_API_KEY"] = os.environ.get("TURNKEEPER_TEST_PROVIDER_KEY", "none")
    rig.configure_codex(
        model=os.environ.get("TURNKEEPER_TEST_PROVIDER_MODEL", "tiny"),
        model_instructions_file="short.md",
        model_providers={"scripted": {"base_url": url}},
    )
    session = client.create_session(rig.workspace).id
    first, second = client.run(session, "My name is Ada. Say hello."), client.run(session, "What is my name?")

    assert (first.status, second.status) == ("completed", "completed")
    assert first.reply.strip() and second.reply.strip()
    assert second.usage.input_tokens > first.usage.input_tokens > 0
