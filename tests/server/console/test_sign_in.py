import asyncio
import json
import re
import time

import httpx2
import pytest
from playwright.sync_api import expect
from server.console.browsing import PATIENCE_MS, add_member, button, go, link, signed_in
from server.console.seeding import with_storage
from support import eventually, refused

from turnkeeper.server.routes.console_pages import PAGES
from turnkeeper.store import sign_ins
from turnkeeper.testing import Gate, say

pytestmark = pytest.mark.xdist_group("sign-in")

SECRET = "localStorage.getItem('turnkeeper.secret.v1')"


def opens_the_api(client, secret):
    url = f"{client.endpoint.url}/v1/sessions"
    return httpx2.get(url, headers={"Authorization": f"Bearer {secret}"}, trust_env=False).is_success


def test_a_link_signs_one_browser_in_without_a_cookie_until_it_signs_out(
    rig, client, session, browser, profile
):
    printed = rig.cli("ui", "work", "--print-url").stdout.strip()
    with httpx2.Client(base_url=client.endpoint.url, trust_env=False) as anyone:
        assert anyone.get(printed).status_code == 200, "a preview of the link does not spend it"
        page = profile.new_page()
        page.goto(printed)
        expect(page.get_by_role("heading", name="work")).to_be_visible()
        assert (page.url, profile.cookies()) == (f"{client.endpoint.url}/sessions/{session}", [])
        secret = page.evaluate(SECRET)
        assert secret != client.endpoint.token

        with browser.new_context() as other:
            other.set_default_timeout(PATIENCE_MS)
            stranger = other.new_page()
            stranger.goto(printed)
            expect(stranger.locator("#dead-end")).to_contain_text("has been used")
            stranger.goto(page.url)
            expect(stranger.locator("#dead-end")).to_contain_text("Run turnkeeper ui")

        for path in PAGES:
            frame = anyone.get(re.sub("{.*?}", "work", path))
            assert "default-src 'none'" in frame.headers["content-security-policy"]
            assert frame.text == anyone.get(re.sub("{.*?}", "absent", path)).text
        assert anyone.get("/v1/console/overview").status_code == 401
        assert anyone.post("/sign-in", json={"code": "x" * 2000}).status_code == 413

        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#dead-end")).to_contain_text("not signed in")
        eventually(lambda: not opens_the_api(client, secret))

    for elsewhere in ("//example.invalid", "/\\example.invalid", "/%09/example.invalid", "javascript:0"):
        page.goto(f"{link(client)}&next={elsewhere}")
        page.wait_for_url(f"{client.endpoint.url}/")
    with refused("invalid_request"):
        client.sign_in_link("//example.invalid")
    assert "such as /health" in rig.cli("ui", "--next", "health").stderr

    opener, opened = rig.root / "browser", rig.root / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" > {opened}\necho Opening in an existing window.\n')
    opener.chmod(0o755)
    rig.env["BROWSER"] = str(opener)
    answer = json.loads(rig.cli("ui", "--json").stdout)
    assert answer["opened"] and opened.read_text().strip() == answer["url"]


def test_a_member_s_browser_has_only_that_token_s_rights_and_loses_them_with_it(rig, client, profile):
    session = client.create_session(rig.workspace).id
    member = add_member(client, "guest", rig.workspace)
    page = signed_in(profile, member, "/sessions")
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    expect(page.get_by_text("from a terminal")).to_be_hidden()
    page.keyboard.press("n")
    page.get_by_label("Repository").fill(str(rig.workspace))
    page.get_by_label("Name").fill("mine")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="mine")).to_be_visible()
    assert member.session("mine").source.repository == str(rig.workspace)
    page.evaluate("window.neverReloaded = true")
    other = signed_in(profile, member, "/health")
    expect(other.locator("#dead-end")).to_contain_text("Only an admin")
    expect(go(other, f"{client.endpoint.url}/sessions/{session}").locator("#dead-end")).to_contain_text(
        "No such session"
    )

    client.revoke_token("guest")
    expect(page.locator("#dead-end")).to_contain_text("its sign-in has ended")
    assert page.evaluate("window.neverReloaded"), "signing in again leaves open tabs as they are"


def test_no_secret_is_left_by_a_second_sign_in_or_by_signing_out_with_the_server_away(client, profile):
    first = signed_in(profile, client)
    earlier = first.evaluate(SECRET)
    second = signed_in(profile, client)
    assert not opens_the_api(client, earlier)
    assert opens_the_api(client, second.evaluate(SECRET))

    profile.route("**/v1/**", lambda route: route.abort())
    button(second, "Sign out").click()
    for page in (first, second):
        expect(page.locator("#dead-end")).to_contain_text("not signed in")
        assert page.evaluate(SECRET) is None


def test_a_request_that_waits_tells_nothing_once_its_token_is_revoked(rig, client, model, profile):
    member = add_member(client, "gone", rig.workspace)
    session = member.create_session(repository=str(rig.workspace))
    gate = Gate()
    model.script(say("before", gate, " and after"), when="speak")
    turn = member.send(session.id, "speak")
    page = signed_in(profile, member, f"/sessions/{session.id}")
    expect(page.locator(".prose")).to_have_text("before")
    page.evaluate(
        "([url, headers]) => { window.waiting = fetch(url, { headers }) }",
        [f"/v1/sessions/{session.id}/turns/{turn.id}?wait=600", member.endpoint.headers],
    )
    page.wait_for_event("request", lambda request: "wait=true" in request.url)
    views = []
    page.on("response", lambda response: views.append(response))

    client.revoke_token("gone")
    gate.open()

    expect(page.locator("#dead-end")).to_contain_text("its sign-in has ended")
    assert page.evaluate("window.waiting.then((response) => response.status)") == 401
    assert not [view.url for view in views if view.ok and "and after" in view.text()]


def test_a_code_is_traded_once_in_its_time_and_is_no_secret_itself(rig, monkeypatch):
    async def check(database):
        code, late = [await sign_ins.issue_code(database, "issuer") for _ in range(2)]
        assert await sign_ins.resolve_digest(database, code) != "issuer"
        (secret,) = filter(
            None, await asyncio.gather(*(sign_ins.trade_code(database, code) for _ in range(5)))
        )
        assert await sign_ins.trade_code(database, secret) is None

        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now + sign_ins.CODE_SECONDS + 1)
        assert await sign_ins.trade_code(database, late) is None
        assert await sign_ins.resolve_digest(database, secret) == "issuer"
        monkeypatch.setattr(time, "time", lambda: now + sign_ins.SECRET_SECONDS + 1)
        assert await sign_ins.resolve_digest(database, secret) != "issuer"

    with_storage(rig, lambda storage: check(storage.database))
