"""What goes over the wire, and how each answer is judged. Only the service runs."""

import asyncio
import json
import socket
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import pytest
from declared.service import SHOP, TOKEN, Service, answer, declare, hang_up, ok, refusal
from hypothesis import given
from hypothesis import strategies as st
from support import refused

from turnkeeper.actions.library import read_file
from turnkeeper.actions.outcomes import judge
from turnkeeper.actions.request import prepare, send
from turnkeeper.protocol.actions import ActionCall
from turnkeeper.testing import Gate

TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("declared")
    hasty = SHOP.replace("\nmethod", "\ntimeout = 0.3\nmethod")
    return read_file(declare(folder)) | read_file(declare(folder, hasty, "hasty"))


@pytest.fixture
def service():
    with Service() as running:
        yield running


def prepared(action, url, parameters=None, shell=None):
    call = ActionCall(id="act_1", action=action.name, parameters=parameters or {}, via="api", trace_id=TRACE)
    return call, prepare(action, call, {"SHOP_URL": url, "SHOP_TOKEN": TOKEN} if shell is None else shell)


def perform(action, url, parameters=None):
    call, request = prepared(action, url, parameters)
    return judge(call, request, asyncio.run(send(request)))


def test_a_call_carries_its_credential_trace_and_key_and_records_no_address(shop, service):
    service.script(ok(0, audit={"id": 0}, read_back=False, warning=f"{service.url}/audit is not durable yet"))
    parameters = {"item": "a/../b?x#y", "count": 0, "note": '&admin=1","count":9', "reason": "why not"}

    record = perform(shop["shop.stock"], f"{service.url}/base/", parameters)

    (seen,) = service.seen
    route = "/items/a%2F..%2Fb%3Fx%23y?note=%26admin%3D1%22%2C%22count%22%3A9"
    assert (seen.method, seen.path) == ("PUT", f"/base{route}")
    assert seen.body == {"count": 0, "label": "item a/../b?x#y", "note": parameters["note"]}
    expected = {"authorization": f"Bearer {TOKEN}", "idempotency-key": "act_1", "x-trace-id": TRACE}
    assert (expected | {"x-reason": "why not"}).items() <= seen.headers.items()
    assert seen.headers["traceparent"].startswith(f"00-{TRACE}-")
    assert (record.outcome, record.method, record.route) == ("succeeded", "PUT", route)
    assert json.dumps([record.result, record.evidence]) == '[0, {"audit_id": 0, "read_back": false}]'
    assert record.warning.endswith("/audit is not durable yet")
    assert b"127.0.0.1" not in msgspec.json.encode(record)


@given(st.text(min_size=1).filter(lambda text: text not in (".", "..")), st.text())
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
        ({"reason": "a\r\nX-Admin: 1"}, "X-Reason"),
        ({"count": True}, "`count` must be of type integer"),
        ({"count": "1"}, "`count` must be of type integer"),
        ({"count": -1}, "at least 0"),
        ({"count": None}, "`count` is missing"),
        ({"colour": "red"}, "no parameter 'colour'"),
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
        ({"SHOP_URL": "", "SHOP_TOKEN": TOKEN}, ["SHOP_URL"]),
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


def test_the_servers_credential_goes_only_to_the_servers_address(shop, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "http://127.0.0.1/servers")
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    _, request = prepared(shop["shop.count"], None, shell={"SHOP_TOKEN": "rotated"})
    assert (request.base_url, request.headers["authorization"]) == (
        "http://127.0.0.1/servers",
        "Bearer rotated",
    )
    with refused("action_not_configured"):
        prepared(shop["shop.count"], None, shell={"SHOP_URL": "http://127.0.0.1/callers"})


ANSWERS = {
    "false is a result": (ok(False), "succeeded", "succeeded"),
    "null is a result": (ok(None), "succeeded", "succeeded"),
    "a byte order mark": (answer(b'\xef\xbb\xbf{"ok": true, "data": 1}'), "succeeded", "succeeded"),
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


def test_a_refusal_slower_than_http_clients_usually_wait_keeps_its_own_code(shop, service):
    gate = Gate()
    service.script(refusal(0, 500, gate=gate))
    threading.Timer(5.5, gate.open).start()
    error = perform(shop["shop.ring"], service.url).error
    assert error.code == "action_refused"
    assert error.context == {"service_code": 0, "service_message": "It cannot be done.", "http_status": 500}


def test_silence_is_unknown_only_once_a_change_has_been_sent(shop, service):
    gate = Gate()
    service.script(ok(gate=gate))
    # On a busy machine, the short timeout may pass before anything is sent.
    while (record := perform(shop["hasty.ring"], service.url)).outcome == "unavailable":
        assert not service.seen
    gate.open()
    assert (record.outcome, record.error.context) == ("unknown", {"idempotency_key": "act_1"})

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = perform(shop["hasty.ring"], f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert down.outcome == "unavailable"
    assert "127.0.0.1" not in down.error.detail
