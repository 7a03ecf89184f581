"""What goes over the wire, and how each answer is judged. Only the service runs."""

import asyncio
import json
import socket
import time
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import pytest
from actions.service import SHOP, TOKEN, answer, declare, hang_up, ok, refusal
from hypothesis import given
from hypothesis import strategies as st
from support import refused

from turnkeeper.actions.environment import read_variables
from turnkeeper.actions.library import read_file
from turnkeeper.actions.outcomes import judge
from turnkeeper.actions.request import prepare, send
from turnkeeper.api.actions import ActionCall
from turnkeeper.settings import Settings
from turnkeeper.testing import Gate

TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("declared")
    patient = SHOP.replace("\nmethod", "\ntimeout = 3600\nmethod")
    paths = SHOP.replace('item = { type = "string"', 'item = { type = "string", pattern = "(?s).*"')
    bare = SHOP.replace(SHOP[SHOP.index("[answer]") : SHOP.index("[actions.")], "")
    files = {"shop": SHOP, "patient": patient, "paths": paths, "bare": bare}
    return {
        name: action
        for file, text in files.items()
        for name, action in read_file(declare(folder, text, file)).items()
    }


def prepared(action, url, parameters=None, shell=None):
    call = ActionCall(id="act_1", action=action.name, parameters=parameters or {}, via="api", trace_id=TRACE)
    return call, prepare(action, call, {"SHOP_URL": url, "SHOP_TOKEN": TOKEN} if shell is None else shell)


def perform(action, url, parameters=None):
    call, request = prepared(action, url, parameters)
    return judge(call, request, asyncio.run(send(request)))


def test_a_call_carries_its_credential_trace_and_key_and_records_no_address(shop, service):
    service.script(ok(0, audit={"id": 0}, read_back=False, warning=f"{service.url}/audit is not durable yet"))
    parameters = {"item": "a/..b?x#y", "count": 0, "note": '&admin=1","count":9', "reason": "why not"}

    record = perform(shop["paths.stock"], f"{service.url}/base/", parameters)

    (seen,) = service.seen
    route = "/items/a%2F..b%3Fx%23y?note=%26admin%3D1%22%2C%22count%22%3A9"
    assert (seen.method, seen.path) == ("PUT", f"/base{route}")
    assert seen.body == {"count": 0, "label": "item a/..b?x#y", "note": parameters["note"]}
    expected = {"authorization": f"Bearer {TOKEN}", "idempotency-key": "act_1", "x-trace-id": TRACE}
    assert (expected | {"x-reason": "why not"}).items() <= seen.headers.items()
    assert seen.headers["traceparent"].startswith(f"00-{TRACE}-")
    assert (record.outcome, record.method, record.route) == ("succeeded", "PUT", route)
    assert json.dumps([record.result, record.evidence]) == '[0, {"audit_id": 0, "read_back": false}]'
    assert record.warning.endswith("/audit is not durable yet")
    assert b"127.0.0.1" not in msgspec.json.encode(record)


@pytest.mark.parametrize("item", ["a/../b", "..\\b", "/a"])
def test_a_value_that_may_hold_slashes_still_cannot_climb(shop, item):
    with refused("action_parameters_invalid"):
        prepared(shop["paths.stock"], "http://127.0.0.1", {"item": item, "count": 1})


# Without `[`, no text holds the mark of a redacted secret, which is refused.
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="[/\\")).filter(lambda text: text.strip(".")),
    st.text(st.characters(codec="utf-8", exclude_characters="[")),
)
def test_any_text_stays_one_segment_one_query_value_and_one_json_string(shop, item, note):
    _, request = prepared(shop["shop.stock"], "http://127.0.0.1", {"item": item, "count": 1, "note": note})
    parts = urlsplit(request.dispatch.route)
    assert list(map(unquote, parts.path.split("/"))) == ["", "items", item]
    assert parse_qs(parts.query, keep_blank_values=True) == {"note": [note]}
    assert json.loads(request.body) == {"count": 1, "label": f"item {item}", "note": note}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"item": ".."}, "another route"),
        ({"item": ""}, "another route"),
        ({"item": "bolt/delete"}, "A slash in `item`"),
        ({"reason": "a\r\nX-Admin: 1"}, "X-Reason"),
        ({"count": True}, "`count` must be an integer"),
        ({"count": "1"}, "`count` must be an integer"),
        ({"count": -1}, "at least 0"),
        ({"count": None}, "`count` is missing"),
        ({"colour": "red"}, "'colour' is not a parameter"),
        ({"note": "key [redacted]"}, "holds a secret"),
        ({"note": "x" * 70_000}, "over 64 KiB"),
    ],
)
def test_parameters_that_do_not_fit_are_refused_with_the_reason(shop, change, said):
    with refused("action_parameters_invalid") as caught:
        prepared(shop["shop.stock"], "http://127.0.0.1", {"item": "bolt", "count": 1} | change)
    assert said in caught.value.problem.detail


@pytest.mark.parametrize(
    ("shell", "named"),
    [
        ({}, ["SHOP_URL", "SHOP_TOKEN"]),
        ({"SHOP_TOKEN": TOKEN}, ["SHOP_URL"]),
        ({"SHOP_URL": "127.0.0.1:80", "SHOP_TOKEN": TOKEN}, ["SHOP_URL"]),
        ({"SHOP_URL": "http://me:pw@127.0.0.1", "SHOP_TOKEN": TOKEN}, ["SHOP_URL"]),
        ({"SHOP_URL": "http://127.0.0.1:port", "SHOP_TOKEN": TOKEN}, ["SHOP_URL"]),
        ({"SHOP_URL": "http://127.0.0.1", "SHOP_TOKEN": f"{TOKEN}\n"}, ["SHOP_TOKEN"]),
    ],
)
def test_an_unconfigured_action_names_its_variables_and_guesses_nothing(shop, shell, named):
    with refused("action_not_configured") as caught:
        prepared(shop["shop.count"], None, shell=shell)
    assert caught.value.problem.context == {"variables": named}


def test_the_servers_credential_goes_only_to_the_servers_address(shop, monkeypatch, tmp_path):
    servers = {"SHOP_URL": "http://127.0.0.1/servers", "SHOP_TOKEN": TOKEN}
    for name, value in servers.items():
        monkeypatch.setenv(name, value)
    found = partial(read_variables, Settings(home=tmp_path), shop["shop.count"].service)
    assert found(None) == found({}) == servers
    assert found({"SHOP_TOKEN": "rotated"}) == servers | {"SHOP_TOKEN": "rotated"}
    assert found({"SHOP_URL": "http://127.0.0.1/callers"}) == {"SHOP_URL": "http://127.0.0.1/callers"}


ANSWERS = {
    "false is a result": (ok(False), "succeeded", "succeeded"),
    "null is a result": (ok(None), "succeeded", "succeeded"),
    "a byte order mark": (answer(b'\xef\xbb\xbf{"ok": true, "data": 1}'), "succeeded", "succeeded"),
    "204": (answer(b"", 204), "succeeded", "succeeded"),
    "409": (refusal("E_LOCKED"), "refused", "refused"),
    "200 that says no": (refusal("E_LOCKED", 200), "refused", "refused"),
    "1 is not true": (answer({"ok": 1, "data": 1}), "refused", "refused"),
    "504 with its own code": (refusal("E_DEVICE_TIMEOUT", 504), "refused", "refused"),
    "404 page": (answer(b"<html>", 404), "refused", "refused"),
    "307": (answer(b"", 307, headers={"Location": "/elsewhere"}), "refused", "refused"),
    "303": (answer(b"", 303, headers={"Location": "/elsewhere"}), "unknown", "refused"),
    "503": (answer(b"<html>", 503), "unavailable", "unavailable"),
    "429": (refusal("E_SLOW_DOWN", 429), "unavailable", "unavailable"),
    "502 page": (answer(b"<html>", 502), "unknown", "unavailable"),
    "200 page": (answer(b"<html>"), "unknown", "unavailable"),
    "200 with no verdict": (answer({"data": 1}), "unknown", "unavailable"),
    "200 with no result": (answer({"ok": True}), "unknown", "unavailable"),
    "cut short": (answer({"ok": True, "data": 1}, missing_bytes=5), "unknown", "unavailable"),
    "too large": (ok("x" * 300_000), "unknown", "unavailable"),
    "too deep": (answer(b'{"ok":true,"data":%b%b}' % (b"[" * 200, b"]" * 200)), "unknown", "unavailable"),
    "hung up": (hang_up, "unknown", "unavailable"),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_each_answer_has_one_outcome_for_a_change_and_one_for_a_read(shop, service, case):
    step, of_change, of_read = ANSWERS[case]
    service.script(step, step)

    change, read = (perform(shop[name], service.url) for name in ("shop.ring", "shop.count"))

    assert (change.outcome, read.outcome) == (of_change, of_read)
    assert [seen.path for seen in service.seen] == ["/bell", "/count"]
    for record in (change, read):
        assert bool(record.error and record.error.retryable) == (record.outcome == "unavailable")


def test_an_answer_of_no_declared_shape_is_still_passed_on(shop, service):
    text = {"Content-Type": "text/plain; charset=utf-8"}
    service.script(answer(b"OK\n", headers=text), answer({"why": f"{TOKEN} has expired"}, 401))
    done, turned_down = (perform(shop["bare.ring"], service.url) for _ in range(2))
    assert (done.outcome, done.result) == ("succeeded", "OK")
    assert turned_down.error.detail == 'bare.ring got HTTP 401: {"why":"[redacted] has expired"}'


def answered_after(seconds, action, service):
    """The event loop's clock jumps once the service has the request."""
    gate = Gate()
    service.script(refusal(0, 500, gate=gate))
    call, request = prepared(action, service.url)

    async def exchange():
        sending, loop = asyncio.create_task(send(request)), asyncio.get_running_loop()
        await asyncio.to_thread(gate.wait_until_reached)
        due = asyncio.create_task(asyncio.sleep(seconds))
        await asyncio.sleep(0)
        loop.time = lambda: time.monotonic() + seconds
        await due
        gate.open()
        return await sending

    return judge(call, request, asyncio.run(exchange()))


def test_only_the_actions_own_timeout_turns_a_slow_refusal_into_an_unknown(shop, service):
    slow, silent = (answered_after(seconds, shop["patient.ring"], service).error for seconds in (3000, 4000))
    assert slow.code == "action_refused"
    assert slow.context == {"service_code": 0, "service_message": "It cannot be done.", "http_status": 500}
    assert (silent.code, silent.context) == ("action_outcome_unknown", {"idempotency_key": "act_1"})


def test_a_change_that_found_no_service_was_not_sent(shop):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = perform(shop["shop.ring"], f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert down.outcome == "unavailable"
    assert "127.0.0.1" not in down.error.detail
