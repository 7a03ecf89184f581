"""The gateway. Every connection goes to a server of the test's own, and no name is really resolved."""

import asyncio
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from sandbox.scratch_host import FORMS, serving
from support import eventually, is_alive, need, refused

from turnkeeper.sandbox.gateway.channel import MAX_OPEN_REQUESTS, Channel, NetworkRules
from turnkeeper.sandbox.gateway.control import connect_gateway, stop_gateway
from turnkeeper.sandbox.gateway.hosts import HostPattern, is_allowed, is_public, split_authority
from turnkeeper.sandbox.gateway.proxy import Proxy


@pytest.mark.parametrize(
    ("pattern", "authority", "expected"),
    [
        ("example.test", "EXAMPLE.test.:8080", True),
        ("example.test", "a.example.test:443", False),
        ("example.test:443", "example.test:80", False),
        ("*.example.test", "a.b.example.test:443", True),
        ("*.example.test", "example.test:443", False),
        ("*.example.test", "badexample.test:443", False),
        ("bücher.test", "xn--bcher-kva.test:443", True),
        ("localhost:80", "[::1]:80", True),
        ("localhost", "127.0.0.2:80", False),
        ("::1", "[0:0::1]:80", True),
        ("127.0.0.1", "[::ffff:127.0.0.1]:80", True),
    ],
)
def test_patterns(pattern, authority, expected):
    assert is_allowed([pattern], *split_authority(authority)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "*",
        "*.",
        "a.*.test",
        "https://a.test",
        "a.test/x",
        "a.test:0",
        "a.test:65536",
        "*.0.0.1",
        "127.1",
        "a b",
    ],
)
def test_a_bad_pattern_is_refused_by_name(text):
    with refused("invalid_request") as caught:
        HostPattern.parse(text)
    assert repr(text) in str(caught.value)


def test_which_addresses_are_public():
    private = (
        "127.0.0.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 169.254.0.1 224.0.0.1 :: ::1 fe80::1"
    )
    private += " fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert not any(map(is_public, private.split()))
    assert all(map(is_public, ["11.0.0.1", "2a00::1", "64:ff9b::b00:1"]))


class LocalProxy:
    """A proxy in this process, for which every name leads to the next of `addresses`."""

    def __init__(self, folder):
        self.channel = Channel(folder)
        self.addresses = ["127.0.0.1"]
        self.resolved = []

    def allow(self, *hosts, hold=0):
        self.channel.write_rules(NetworkRules(allow_hosts=hosts, hold_seconds=hold))

    async def _resolve(self, name):
        self.resolved.append(name)
        return [self.addresses[min(len(self.resolved), len(self.addresses)) - 1]]

    def send(self, request):
        async def exchange():
            async with await asyncio.start_server(
                Proxy(self.channel, self._resolve).serve, "127.0.0.1", 0
            ) as server:
                reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
                writer.write(request.encode())
                answer = await reader.read()
                writer.close()
                return answer.decode()

        return asyncio.run(exchange())

    def get(self, authority):
        return self.send(f"GET http://{authority}/x HTTP/1.1\r\n\r\n")


@pytest.fixture
def proxy(tmp_path):
    return LocalProxy(tmp_path)


def test_plain_http_reaches_the_host_in_its_url(proxy, origin):
    authority = f"a.test:{origin.server_port}"
    proxy.allow("a.test", "127.0.0.1")
    headers = "Host: other.test\r\nProxy-Authorization: x\r\nX-Kept: 1\r\nContent-Length: 4"
    assert proxy.send(f"POST http://{authority}/p?q HTTP/1.1\r\n{headers}\r\n\r\nbody").endswith(
        "served /p?qbody"
    )
    expected = {"Host": authority, "Connection": "close", "X-Kept": "1", "Content-Length": "4"}
    assert dict(origin.seen[0].headers) == expected


def test_connect_makes_a_tunnel_to_the_address_that_was_checked(proxy, origin):
    proxy.allow("*.a.test", "127.0.0.1")
    proxy.addresses = ["127.0.0.1", "127.0.0.2"]
    answer = proxy.send(f"CONNECT b.a.test:{origin.server_port} HTTP/1.1\r\n\r\nGET /in HTTP/1.0\r\n\r\n")
    assert answer.startswith("HTTP/1.1 200")
    assert answer.endswith("served /in")
    assert proxy.resolved == ["b.a.test"]


def test_another_host_is_refused_reported_and_never_resolved(proxy, origin):
    authority = f"a.test:{origin.server_port}"
    proxy.allow("127.0.0.1")
    for _ in range(2):
        assert proxy.get(authority).startswith(f"HTTP/1.1 403 {authority} is not an allowed host")
    assert [request.authority for request in proxy.channel.list_open_requests()] == [authority]
    assert not proxy.resolved


def test_an_allowed_name_does_not_open_a_private_address(proxy, origin):
    proxy.allow("a.test")
    assert "leads to the private address 127.0.0.1" in proxy.get(f"a.test:{origin.server_port}")
    [request] = proxy.channel.list_open_requests()
    assert (request.host, request.resolved_from) == ("127.0.0.1", "a.test")
    assert not origin.seen


@pytest.mark.parametrize(("allowed", "ending"), [(True, "served /x"), (False, "was denied\n")])
def test_a_held_connection_follows_the_answer(proxy, origin, allowed, ending):
    proxy.allow("127.0.0.1", hold=120)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(proxy.get, f"a.test:{origin.server_port}")
        [request] = eventually(proxy.channel.list_open_requests)
        proxy.channel.answer(request.id, allowed=allowed)
        assert held.result().endswith(ending)
    assert proxy.channel.list_open_requests() == []


def test_a_late_approval_serves_the_next_try_until_it_is_forgotten(proxy, origin):
    authority = f"a.test:{origin.server_port}"
    proxy.allow("127.0.0.1", hold=0.1)
    assert "try again later" in proxy.get(authority)
    [first] = proxy.channel.list_open_requests()
    proxy.channel.answer(first.id, allowed=True)
    assert proxy.get(authority).endswith("served /x")
    proxy.channel.forget_answers()
    assert "try again later" in proxy.get(authority)
    [second] = proxy.channel.list_open_requests()
    assert second.id != first.id


def test_open_requests_are_limited(proxy):
    proxy.allow()
    for number in range(MAX_OPEN_REQUESTS + 2):
        assert " 403 " in proxy.get(f"h{number}.test")
    assert len(proxy.channel.list_open_requests()) == MAX_OPEN_REQUESTS


@pytest.mark.parametrize(
    "line",
    ["GET / HTTP/1.1", "CONNECT a\x1b.test:1 HTTP/1.1", "GET ftp://a.test/ HTTP/1.1", "x" * 100_000],
    ids=len,
)
def test_a_malformed_request_gets_a_400(proxy, line):
    proxy.allow()
    assert proxy.send(f"{line}\r\n\r\n").startswith("HTTP/1.1 400")


@pytest.fixture
def remote():
    """A server at an address for which tools do use the proxy."""
    need(shutil.which("curl"), "curl is not installed")
    with serving("127.0.0.2") as server:
        yield f"127.0.0.2:{server.server_port}"


@pytest.mark.parametrize("form", FORMS)
def test_the_gateway_is_the_only_way_out(host, form, remote):
    script = f"curl -s {remote}/plain; curl -sp {remote}/tunnel; curl -s --noproxy '*' {remote}/direct"
    result = host.run(host.spec(form), script, rules=NetworkRules(allow_hosts=(remote,)))
    assert (result.code, result.out) == (7, "served /plainserved /tunnel")


def test_each_sandbox_has_its_own_rules(host, remote):
    allowed = host.start(host.spec(), rules=NetworkRules(allow_hosts=(remote,)))
    other = host.start(host.spec(), rules=NetworkRules(hold_seconds=0))
    assert host.enter(allowed, f"curl -s {remote}/").out == "served /"
    assert "not an allowed host" in host.enter(other, f"curl -s {remote}/").out
    assert allowed.channel.list_open_requests() == []


def test_an_allowed_port_of_the_hosts_loopback_answers_inside(host, origin, remote):
    authority = f"127.0.0.1:{origin.server_port}"
    assert (
        host.run(host.spec(), f"curl -s {authority}/", rules=NetworkRules(allow_hosts=(authority,))).out
        == "served /"
    )


def test_the_gateway_outlives_its_starter_and_a_new_one_keeps_the_questions(host, remote):
    sandbox = host.start(host.spec(), rules=NetworkRules(hold_seconds=0))
    program = (
        f"from turnkeeper.sandbox.gateway.control import *; ensure_gateway(Path({str(host.sandboxes)!r}))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    started = (host.sandboxes / "gateway.lock").read_text()
    assert "not an allowed host" in host.enter(sandbox, f"curl -s {remote}/").out
    assert (host.sandboxes / "gateway.lock").read_text() == started

    host.kill_gateway()
    eventually(lambda: connect_gateway(sandbox) or (host.sandboxes / "gateway.lock").read_text() != started)
    [request] = sandbox.channel.list_open_requests()
    sandbox.channel.answer(request.id, allowed=True)
    assert host.enter(sandbox, f"curl -s {remote}/").out == "served /"


def test_the_gateway_is_no_child_of_ours_and_exits_when_it_is_stopped(host):
    connect_gateway(host.start(host.spec(), rules=NetworkRules()))
    gateway = psutil.Process(int((host.sandboxes / "gateway.lock").read_text()))
    assert gateway not in psutil.Process().children()
    assert is_alive(gateway)
    stop_gateway(host.sandboxes)
    eventually(lambda: not is_alive(gateway))
