"""Allowed hosts and `network` approvals. Every connection goes to a server of the test's own."""

import socketserver
import threading

import pytest
from sandbox.scratch_host import serving
from sandbox.test_sandbox_gateway import LocalProxy
from support import eventually, history, outputs, refused, until

from turnkeeper.api.auth import Caller
from turnkeeper.api.sessions import Approval, Verdict
from turnkeeper.sandbox.gateway.channel import NetworkRules
from turnkeeper.server import permissions
from turnkeeper.testing import shell


@pytest.fixture
def site():
    """Not at 127.0.0.1, for which tools pass a proxy by."""
    with serving("127.0.0.2") as server:
        server.host = f"127.0.0.2:{server.server_port}"
        server.fetch = f"curl -sS http://{server.host}/page"
        yield server


@pytest.fixture
def corporate():
    """A proxy that answers every request itself, and keeps the heads that it was sent."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
            server.seen.append(head)
            if "blocked.test" in head:
                self.wfile.write(b"HTTP/1.1 407 Who?\r\n\r\n")
                return
            if head.startswith("CONNECT"):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                b"".join(iter(self.rfile.readline, b"\r\n"))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nproxied")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        server.url = f"http://ann:long%20password@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_session_that_denies_reports_the_host_and_a_flag_then_allows_it(rig, client, model, site):
    session = client.create_session(rig.workspace, approvals="deny").id
    assert "is not an allowed host" in outputs(client, model, session, site.fetch)[0]
    asked, answered, _ = history(client, session, "approval.requested", "approval.resolved", "turn.ended")
    assert (asked.data["kind"], asked.data["host"], asked.data["needs_person"]) == (
        "network",
        site.host,
        False,
    )
    assert (answered.data["decision"], answered.data["by"]) == ("deny", "policy")
    assert not site.seen

    model.script(shell(site.fetch, yield_time_ms=30_000))
    assert rig.cli("run", "-s", session, "--allow-host", site.host, "again").returncode == 0
    assert "served /page" in model.requests[-1].tool_outputs[-1]
    assert len(history(client, session, "session.woke")) == 1


def test_an_approval_outlives_a_crash_and_always_holds_with_no_server(rig, client, model, session, site):
    later = f"until [ -e down ]; do sleep 0.05; done; {site.fetch}"
    retrying = f"until {site.fetch} -f; do sleep 0.1; done"
    model.script(shell(retrying, yield_time_ms=30_000))
    asked = until(client, turn := client.send(session, "go"), "approval.requested", needs_person=True)
    rig.kill_server()
    (pending,) = client.session(session).pending_approvals
    assert (pending.id, pending.kind, pending.host) == (asked.data["id"], "network", site.host)
    assert rig.cli("approve", session, "--always").stdout == f"Approved: Connect to {site.host}\n"
    eventually(lambda: site.seen)
    assert client.wait(turn).status == "completed"

    client.sleep(session)
    model.script(shell(later, yield_time_ms=250))
    client.run(session, "in the background")
    rig.kill_server()
    (rig.workspace / "down").touch()
    eventually(lambda: len(site.seen) == 2)
    assert len(history(client, session, "approval.requested")) == 1


def test_an_answer_lasts_one_turn_and_a_request_ends_with_its_turn(client, model, session, site):
    for answer, expected in ((client.approve, "served /page"), (client.deny, "was denied")):
        model.script(shell(site.fetch, yield_time_ms=30_000))
        asked = until(client, turn := client.send(session, "go"), "approval.requested", needs_person=True)
        answer(session, asked.data["id"])
        client.wait(turn)
        assert expected in model.requests[-1].tool_outputs[-1]
    outputs(client, model, session, f"{site.fetch} --max-time 2")
    assert history(client, session, "approval.resolved")[2].data["reason"] == "The turn ended."
    assert client.session(session).state == "idle"


def test_what_cannot_be_enforced_is_refused_in_words(rig, client):
    rig.env["TURNKEEPER_SANDBOX"] = "codex"
    for options, words in (
        ({"allow_hosts": ["a.test"]}, "`allow_hosts` needs the `bubblewrap` sandbox"),
        ({"max_disk": "1G"}, "`max_disk` needs the `bubblewrap` sandbox"),
        ({"max_memory": "1G", "permissions": "full-access"}, "full access has none"),
        ({"allow_hosts": ["https://a.test"]}, "is not a host"),
        ({"max_memory": "lots"}, "a size such as 512M"),
    ):
        with refused("invalid_request") as caught:
            rig.client.create_session(rig.workspace, **options)
        assert words in str(caught.value)


def test_a_member_cannot_allow_a_host_or_set_a_limit():
    member = Caller("ann", admin=False)
    for name in ("allow_hosts", "max_memory", "max_processes", "max_disk"):
        with refused("forbidden"):
            permissions.authorize_options(member, {name: 1})
    approval = Approval(id="a", session_id="s", turn_id=None, kind="network", summary="", host="a.test:443")
    with refused("forbidden"):
        permissions.authorize_verdict(member, approval, Verdict(decision="approve"))


def test_the_gateway_uses_the_callers_proxy_and_commands_do_not_see_it(rig, model, site, corporate):
    rig.env["https_proxy"] = corporate.url
    client = rig.client
    session = client.create_session(rig.workspace, allow_hosts=[site.host]).id
    tunnelled, variables = outputs(client, model, session, f"{site.fetch} --proxytunnel", "env")
    assert tunnelled == "proxied" and "password" not in variables
    (head,) = corporate.seen
    assert head.startswith(f"CONNECT {site.host} ") and "Basic YW5uOmxvbmcgcGFzc3dvcmQ=" in head


def test_only_allowed_hosts_go_to_the_callers_proxy(tmp_path, corporate, site):
    proxy = LocalProxy(tmp_path)
    proxies = {"all": corporate.url, "no": "127.0.0.2"}
    proxy.channel.write_rules(
        NetworkRules(allow_hosts=("*.test", site.host), hold_seconds=0, proxies=proxies)
    )
    assert "leads to the private address" in proxy.get("inner.test")
    assert "not an allowed host" in proxy.get("other.invalid")
    assert proxy.get(site.host).endswith("served /x")
    assert not corporate.seen
    proxy.addresses = ["no address"]
    assert proxy.get("outer.test").endswith("proxied")
    assert corporate.seen[0].startswith("GET http://outer.test/x HTTP/1.1\r\nProxy-Authorization: Basic")
    assert "https_proxy answered 407" in proxy.send("CONNECT blocked.test:443 HTTP/1.1\r\n\r\n")
