"""The gateway's side of a model call, against the scripted model."""

import asyncio
import contextlib

import httpx2
import pytest

from turnkeeper.api.sessions import Usage
from turnkeeper.sandbox.gateway.meter import Meter, ModelRoute, Provider
from turnkeeper.sandbox.gateway.model_apis import APIS
from turnkeeper.sandbox.gateway.model_proxy import ModelProxy
from turnkeeper.sandbox.gateway.tally import Tally
from turnkeeper.testing import Gate, cut, http_error, say

KEY = "the-real-key-0000"
USER = [{"role": "user", "content": "Hello"}]
CALLS = {
    "anthropic": ("/v1/messages", {"model": "m", "messages": USER, "tools": [{"name": "Bash"}]}),
    "gemini": (
        "/v1beta/models/m:generateContent",
        {"contents": [], "tools": [{"functionDeclarations": [{"name": "Bash"}]}]},
    ),
    "openai": (
        "/chat/completions",
        {"model": "m", "messages": USER, "tools": [{"type": "function", "function": {"name": "Bash"}}]},
    ),
}
BY_URL = {"type": "image", "source": {"type": "url", "url": "https://example.invalid/a.png"}}
WEB_USES = [
    ("anthropic", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ("anthropic", {"tools": [{"type": "a_tool_of_next_year"}]}),
    ("anthropic", {"mcp_servers": [{"url": "https://example.invalid"}]}),
    (
        "anthropic",
        {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": [BY_URL]}]}]},
    ),
    ("gemini", {"tools": [{"googleSearch": {}}]}),
    ("gemini", {"tools": {"url_context": {}}}),
    ("gemini", {"contents": [{"parts": [{"file_data": {"file_uri": "https://example.invalid"}}]}]}),
    ("openai", {"web_search_options": {}}),
    ("openai", {"model": "gpt-4o-search-preview"}),
    ("openai", {"messages": [{"content": [{"image_url": {"url": "https://example.invalid/a.png"}}]}]}),
]


@pytest.fixture
def meter(tmp_path):
    return Meter(tmp_path)


@contextlib.asynccontextmanager
async def serving(meter, model, api, *, network=False):
    url = model.url if api == "openai" else model.url.removesuffix("/v1")
    provider = Provider(api=api, url=url, headers={"x-api-key": KEY}, key=KEY)
    proxy = ModelProxy(meter, ModelRoute(provider=provider, port=0, dummy_key="dummy", network=network))
    async with await asyncio.start_server(proxy.serve, "127.0.0.1") as server:
        origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with httpx2.AsyncClient(
            base_url=origin, headers={"x-api-key": "dummy"}, trust_env=False
        ) as client:
            yield client
    await proxy.close()


def post(meter, model, api, changes={}, *, network=False, stream=False):  # noqa: B006
    path, body = CALLS[api]
    if stream:
        path = path.replace(":generate", ":streamGenerate")
        body = {**body, "stream": True}

    async def call():
        async with serving(meter, model, api, network=network) as client:
            return await client.post(path, json=body | changes)

    return asyncio.run(call())


@pytest.mark.parametrize("api", CALLS)
def test_each_call_is_metered_until_the_ceiling_and_a_failure_is_kept(meter, model, api):
    model.script(say("a", input_tokens=7), http_error(401, f"{KEY} is wrong"), say("b", input_tokens=20))
    meter.set_ceiling(47)
    assert post(meter, model, api).is_success
    assert model.requests[0].headers["x-api-key"] == KEY

    refused = post(meter, model, api)
    assert (refused.status_code, meter.read().failure.status) == (401, 401)
    assert KEY not in refused.text + meter.read().failure.message

    # The caller does not ask for the stream's usage.
    assert post(meter, model, api, stream=True).is_success
    reading = meter.read()
    assert (reading.usage, reading.estimated, reading.failure) == (Usage(27, 0, 20, 0, 47), 0, None)

    assert "budget" in post(meter, model, api).text
    assert meter.read().failure.over_budget
    assert len(model.requests) == 3


@pytest.mark.parametrize(("api", "changes"), WEB_USES)
def test_the_providers_web_tools_are_refused_without_network(meter, model, api, changes):
    assert "no `network`" in post(meter, model, api, changes).text
    assert not meter.read().calls


def test_with_network_they_pass_and_a_tools_own_arguments_are_never_taken_for_one(meter, model):
    searching = {"tools": [{"name": "Bash"}, {"type": "web_search_20250305", "name": "web_search"}]}
    assert post(meter, model, "anthropic", searching, network=True).is_success
    assert "web_search" in model.requests[0].tools
    used = {"messages": [{"role": "assistant", "content": [{"type": "tool_use", "input": BY_URL}]}]}
    assert post(meter, model, "anthropic", used).is_success


def test_the_key_is_added_only_to_a_model_call_that_has_the_dummy(meter, model):
    path, body = CALLS["anthropic"]

    async def call():
        async with serving(meter, model, "anthropic") as client:
            answers = [
                await client.post(path, json=body, headers={"x-api-key": "another"}),
                await client.post("/v1/messages/batches", json=body),
                await client.post("/v1/files", json=body),
                await client.get(path),
                await client.post(path, content=b"[1]"),
            ]
        return [answer.status_code for answer in answers]

    assert asyncio.run(call()) == [401, 404, 404, 404, 400]
    assert not model.requests


@pytest.mark.parametrize("api", CALLS)
def test_a_stream_that_the_provider_cuts_is_a_failure_and_is_charged_an_estimate(meter, model, api):
    model.script(cut("word " * 100))
    with contextlib.nullcontext() if api == "gemini" else pytest.raises(httpx2.RemoteProtocolError):
        post(meter, model, api, stream=True)
    reading = meter.read()
    assert (reading.estimated, reading.failure.broke_off) == (1, True)
    assert min(reading.usage.input_tokens, reading.usage.output_tokens) > 0


def test_a_whole_answer_with_no_count_is_no_failure(meter):
    tally = Tally(meter, APIS["openai"])
    tally.count_event(b'{"choices": [{"delta": {"content": "a"}, "finish_reason": null}]}')
    assert not tally.has_ended
    tally.count_event(b'{"choices": [{"finish_reason": "stop"}]}')
    assert tally.has_ended


def test_hanging_up_does_not_make_a_call_free(meter, model):
    path, body = CALLS["anthropic"]
    model.script(say("word", gate := Gate()))

    async def call():
        async with serving(meter, model, "anthropic") as client:
            async with client.stream("POST", path, json={**body, "stream": True}) as response:
                await anext(response.aiter_bytes())
            while not meter.read().estimated:
                await asyncio.sleep(0.01)

    asyncio.run(call())
    gate.open()
    assert meter.read().usage.input_tokens > 0


def test_cached_and_reasoning_tokens_count_within_input_and_output():
    anthropic = APIS["anthropic"]
    counts = {"input_tokens": 5, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100}
    begun = anthropic.read_usage({"message": {"usage": {**counts, "output_tokens": 1}}}, Usage())
    assert anthropic.read_usage({"usage": {"output_tokens": 9}}, begun) == Usage(125, 100, 9, 0, 134)
    counts = {
        "promptTokenCount": 50,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": 3,
        "thoughtsTokenCount": 4,
    }
    assert APIS["gemini"].read_usage({"usageMetadata": counts}, Usage()) == Usage(50, 40, 7, 4, 57)
