"""Sessions in a clone of a repository, on one machine."""

import base64
import functools
import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import refused

from turnkeeper.testing import say, shell
from turnkeeper.workspace.clones.checkouts import Checkout
from turnkeeper.workspace.clones.remotes import Remotes, check_address, to_folder_name

PASSWORD = "the-git-password"


@pytest.fixture
def private_remote(rig):
    """The rig's repository over HTTP, behind a password."""

    class Guarded(SimpleHTTPRequestHandler):
        def do_GET(self):
            if (
                self.headers["Authorization"]
                == "Basic " + base64.b64encode(f"bot:{PASSWORD}".encode()).decode()
            ):
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

    rig.git("update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Guarded, directory=rig.root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/workspace/.git"
        server.shutdown()


@pytest.mark.parametrize(
    "address",
    [
        *(
            "",
            "relative/path",
            "--upload-pack=sh",
            "ext::sh -c id",
            "ftp://host/x",
            "https://[bad/x",
            "/a\nb",
        ),
        *("https://bot:secret@host/x", "https://token@host/x", "ssh://bot:secret@host/x"),
    ],
)
def test_an_address_that_is_no_git_url_or_holds_credentials_is_refused_without_repeating_it(address):
    with refused("repository_invalid") as caught:
        check_address(address)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("https://host/team/app.git", "app"),
        ("git@host:team/app.git/", "app"),
        ("ssh://git@host:22/项目", "项目"),
        ("/srv/my app/.git", "my-app"),
        ("file:///srv/..", "repository"),
    ],
)
def test_a_clone_is_named_after_its_repository(address, name):
    check_address(address)
    assert to_folder_name(address) == name


def test_a_ref_is_pinned_when_it_is_given_and_cloned_from_the_cache_thereafter(rig):
    remotes, url = Remotes(rig.data), rig.workspace.as_uri()
    first = rig.git("rev-parse", "HEAD").strip()
    rig.git("tag", "-am", "One", "v1")
    rig.git("update-ref", "refs/pull/1/head", rig.git("commit-tree", "-m", "Aside", "HEAD^{tree}").strip())
    rig.git("commit", "-qm", "Second", "--allow-empty")
    second = rig.git("rev-parse", "HEAD").strip()
    sources = [remotes.resolve(url, ref) for ref in (None, "main", "v1", first, "refs/pull/1/head")]
    pinned = [(source.commit, source.branch) for source in sources]
    assert pinned[:4] == [(second, "main"), (second, "main"), (first, None), (first, None)]
    with refused("repository_invalid"):
        remotes.resolve(url, "mian")

    rig.git("commit", "-qm", "Third", "--allow-empty")
    for number, source in enumerate(sources):
        remotes.clone(source, clone := rig.root / f"clone-{number}")
        assert rig.git("rev-parse", "HEAD", cwd=clone).strip() == source.commit
    rig.workspace.rename(rig.root / "gone")
    remotes.clone(sources[0], clone := rig.root / "offline")
    assert rig.git("status", "-sb", cwd=clone).startswith("## main")
    with refused("repository_unreachable"):
        remotes.resolve(url, None)


def test_a_checkout_gives_its_remote_without_credentials_and_only_a_head_that_was_pushed(rig):
    for folder in (rig.home, rig.workspace):
        with refused("repository_required"):
            Checkout.find(folder)
    rig.git("remote", "add", "upstream", "https://bot:token@git.example.invalid/app.git")
    checkout = Checkout.find(rig.workspace)
    assert (checkout.url, checkout.pushed_head()) == ("https://git.example.invalid/app.git", None)
    rig.git("update-ref", "refs/remotes/upstream/main", "HEAD")
    assert checkout.pushed_head() == rig.git("rev-parse", "HEAD").strip()


def test_a_private_repository_is_cloned_unseen_by_the_agent_and_its_work_comes_back(
    rig, client, model, private_remote
):
    denied = rig.cli("run", "--repository", private_remote, "--json", "go")
    assert (json.loads(denied.stdout)["code"], client.sessions().items) == ("repository_unreachable", [])
    (rig.data / "git" / ".netrc").write_text(f"machine 127.0.0.1 login bot password {PASSWORD}\n")
    look = f"cat {rig.data}/git/.netrc .git/config; git config --list; env"
    look += "; mv README.md 'read me'; head -c 9 /dev/zero > binary"
    model.script(shell(look), say("done"), shell("echo fork > binary"), say("forked"))

    assert rig.cli("run", "-s", "fix", "--repository", private_remote, "go").stdout == "done\n"
    assert private_remote in model.requests[-1].tool_outputs[-1] and PASSWORD not in model.requests[-1].text
    assert rig.cli("run", "-s", "fix", "--ref", "other", "go").returncode == 2
    assert client.run(client.fork("fix").id, "diverge").reply == "forked"
    with refused("work_unsaved") as kept:
        client.remove_session("fix")
    assert kept.value.problem.context["paths"] == ["README.md", "binary", "read me"]
    for nowhere in (rig.root / "missing" / "work.bundle", rig.root):
        with refused("invalid_request"):
            client.save_bundle("fix", nowhere)
    client.save_bundle("fix", rig.root / "work.bundle")
    client.remove_session("fix")
    rig.git("pull", "-q", "../work.bundle")
    assert rig.git("ls-files").split("\n") == ["binary", "read me", ""]
    assert (rig.workspace / "binary").read_bytes() == bytes(9)
    for place in ({}, {"workspace": rig.workspace, "ref": "main"}, {"repository": "/x", "worktree": True}):
        with refused("invalid_request"):
            client.create_session(**place)
