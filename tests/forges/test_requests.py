"""Where the token goes, and how a forge's limits are kept."""

import asyncio
import secrets
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from support import refused

from turnkeeper.forges import finding
from turnkeeper.forges.base import Remote
from turnkeeper.forges.ci_files import select_ci_definitions
from turnkeeper.forges.finding import locate, read_token
from turnkeeper.forges.http import Api, _Account, _Answer
from turnkeeper.forges.push import open_pusher
from turnkeeper.settings import ForgeSettings, Settings

run = asyncio.run


class Stub(HTTPServer):
    """Gives its `answers` in turn, and keeps each request's path and headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = secrets.token_hex(8)
        self.api = Api(self.url, self.token)
        self.answers = []
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        status, headers, body = self.server.answers.pop(0)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def stub():
    with Stub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


elsewhere = stub


def test_neither_a_link_nor_a_redirect_takes_the_token_elsewhere(stub, elsewhere, tmp_path):
    stub.answers = [(200, {"Link": f'<{elsewhere.url}/x?page=2>; rel="next"'}, "[1]"), (200, {}, "[2]")]
    assert run(stub.api.list_all("/items", list[int])) == [1, 2]
    assert stub.requests[-1][0] == "/items?page=2"

    stub.answers = [(302, {"Location": f"{elsewhere.url}/o/r.git/info/refs"}, "")] * 3
    with refused("forge_refused"):
        run(stub.api.get("/items", list[int]))
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "source"], check=True)
    remote = Remote(stub.url, "o/r", stub.token)
    with (
        open_pusher(tmp_path / "task", tmp_path / "source", remote, "0" * 40) as pusher,
        refused("push_refused"),
    ):
        pusher.list_branches("main")
    assert "Authorization" in stub.requests[-1][1] and elsewhere.requests == []

    elsewhere.answers = [(200, {}, "a long line\n" * 10_000 + "the end")]
    log = run(stub.api.read_tail("/log"))
    assert log.startswith("a long line\n") and log.endswith("the end") and len(log) < 20_000
    assert "Authorization" not in elsewhere.requests[0][1]


@pytest.mark.parametrize(
    ("status", "headers", "body"),
    [
        (429, {"Retry-After": "30"}, ""),
        (429, {}, ""),
        (403, {}, '{"message": "You have exceeded a secondary rate limit"}'),
        (
            403,
            {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "99999999999"},
            '{"message": "Rate limit"}',
        ),
    ],
)
def test_nothing_is_sent_until_a_rate_limit_has_passed(stub, monkeypatch, status, headers, body):
    stub.answers = [(status, headers, body), (200, {}, "1")]
    for api in (stub.api, Api(stub.url, stub.token)):
        with refused("forge_rate_limited"):
            run(api.get("/", int))
    assert len(stub.requests) == 1
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert run(stub.api.get("/", int)) == 1


def test_the_answers_of_hundreds_of_pull_requests_stay_cached_up_to_a_size():
    account = _Account()
    for number in range(2000):
        account.remember(str(number), _Answer(b"x" * 10_000, "etag", None))
    assert len(account.answers) == 2000
    large = _Answer(bytes(30 << 20), "etag", None)
    for url in "aabc":
        account.remember(url, large)
    assert list(account.answers) == ["b", "c"]


def test_an_unchanged_answer_is_not_fetched_again_and_faults_have_their_codes(stub):
    stub.answers = [(200, {"ETag": '"a"'}, "7"), (304, {}, "")]
    assert [run(stub.api.get("/", int)) for _ in range(2)] == [7, 7]
    assert stub.requests[-1][1]["If-None-Match"] == '"a"'
    for status, code in {401: "forge_unauthorized", 502: "forge_unreachable", 200: "forge_refused"}.items():
        stub.answers = [(status, {}, f'{{"message": "{stub.token} is wrong"}}')]
        with refused(code) as caught:
            run(stub.api.get("/other", int))
        assert stub.token not in str(caught.value)


@pytest.mark.parametrize(
    ("remote", "page"),
    [
        ("git@github.com:acme/shop.git", "https://github.com/acme/shop"),
        ("https://me:secret@GitHub.com:443/acme/shop.js/", "https://github.com/acme/shop.js"),
        ("ssh://git@code.example:2222/acme/shop.git", "https://code.example:8443/git/acme/shop"),
        ("https://code.example:8443/git/acme/shop.git", "https://code.example:8443/git/acme/shop"),
        ("https://code.example/git/acme/shop.git", None),
        ("https://code.example:8443/acme/shop.git", None),
        ("https://github.com.example/acme/shop", None),
        ("https://github.com:secret@other.example/acme/shop", None),
        ("https://github.com/acme/..", None),
        ("https://github.com/../shop", None),
        ("https://github.com/acme/shop/../../x", None),
        ("https://github.com/acme/sh%2Fop", None),
        ("https://github.com:x/acme/shop", None),
        ("/home/me/shop", None),
    ],
)
def test_a_remote_only_chooses_among_the_known_forges(tmp_path, remote, page):
    forge = ForgeSettings(kind="gitea", url="https://code.example:8443/git/", token_env="T")
    settings = Settings(home=tmp_path, forges={"work": forge})
    if page:
        assert locate(settings, remote).url == locate(settings, page).url == page
    else:
        with refused("forge_unknown") as caught:
            locate(settings, remote)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize("url", ["ftp://a", "https://me:pw@a", "https://a:99999", "https://a/b'c", "a"])
def test_a_forges_url_must_be_plain(url):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"kind": "github", "url": url}, ForgeSettings)


def test_the_token_of_github_com_goes_to_no_other_github(tmp_path, monkeypatch):
    gh = tmp_path / "gh"
    gh.write_text(
        '#!/bin/sh\n[ "$*" = "auth token --hostname github.com" ] && exec echo from-gh\n'
        "echo no oauth token >&2; exit 1\n"
    )
    gh.chmod(0o755)
    monkeypatch.setattr(finding, "_GH_PATH", str(tmp_path))
    monkeypatch.delenv("GH_TOKEN", raising=False)
    monkeypatch.setenv("GITHUB_TOKEN", "from-variable")
    public = ForgeSettings(kind="github", url="https://github.com")
    assert read_token(public) == "from-variable"
    with refused("forge_unauthorized") as caught:
        read_token(ForgeSettings(kind="github", url="https://github.example"))
    assert "no oauth token" in caught.value.problem.detail
    monkeypatch.delenv("GITHUB_TOKEN")
    assert read_token(public) == "from-gh"
    gh.unlink()
    with refused("forge_unauthorized") as caught:
        read_token(public)
    assert f"no gh in {tmp_path}" in caught.value.problem.detail
    assert "Export GH_TOKEN" in caught.value.problem.hint


def test_ci_definitions_are_known_by_their_paths():
    held = [
        ".GitHub/workflows/a\nb.yml",
        ".gitea",
        ".gitlab-ci.yml",
        ".woodpecker/a.yml",
        "a/action.yml",
        "Jenkinsfile",
    ]
    free = [
        ".github/CODEOWNERS",
        ".gitignore",
        "docs/.github/workflows/a.yml",
        "src/ci.py",
        "transaction.yml",
    ]
    assert select_ci_definitions([*held, *free]) == sorted(held)
