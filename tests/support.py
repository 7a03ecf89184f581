"""What many tests need."""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import platformdirs
import psutil
import pytest

from turnkeeper.client import TurnkeeperError
from turnkeeper.files import remove_tree
from turnkeeper.process.tracking import find_marked_processes
from turnkeeper.testing import shell

ROOT = Path(__file__).parents[1]

# Runs a test a second time, with a ChatGPT login and the default model, which uses code mode.
both_logins = pytest.mark.parametrize("codex_login", ["api_key", "chatgpt"])


@contextmanager
def folder_outside_tmp():
    """No sandbox of ours sees the host's /tmp: there, every test of hiding would pass."""
    root = Path(tempfile.mkdtemp(prefix="tk-", dir=platformdirs.user_cache_path(ensure_exists=True)))
    try:
        yield root.resolve()
    finally:
        remove_tree(root)


@contextmanager
def keeping_out_of_tmp(rig):
    """Every session can read the temporary folder, so a command must put nothing there, however briefly."""
    rig.client.sessions()
    (folder := rig.root / "shared-tmp").mkdir()
    os.utime(folder, (0, 0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(rig.env, "TMPDIR", str(folder))
        yield
    assert folder.stat().st_mtime == 0


def need(thing, reason):
    """Skip without something from outside PyPI, except in CI, which must have it."""
    if not thing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return thing


def eventually(probe, timeout=60, pause=0.02):
    """For what no event announces."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


def until(client, turn, type, **data):
    """The turn's first event of this type, with this data."""
    for event in client.follow(turn):
        if event.type == type and data.items() <= event.data.items():
            return event
    pytest.fail(f"the turn ended without {type}: {event.data}")


def history(client, session, *types):
    return [event for event in client.events(session, follow=False) if not types or event.type in types]


@contextmanager
def refused(code):
    with pytest.raises(TurnkeeperError) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def http(rig):
    """A plain HTTP client with the token, as a program in another language would have."""
    endpoint = rig.client.endpoint
    endpoint.locate(waiting=False)
    return httpx2.Client(base_url=endpoint.url, headers=endpoint.headers, timeout=60, trust_env=False)


def patch_server(rig, source):
    """Have each Python that the rig starts run this source first."""
    (rig.root / "sitecustomize.py").write_text(source)
    rig.env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(rig.root), rig.env.get("PYTHONPATH"))))


def homes(rig):
    return sorted((rig.data / "homes").glob("*"))


def codex_processes(rig):
    """The `codex app-server` processes of this rig."""
    found = []
    for process in find_marked_processes({home.name for home in homes(rig)}):
        try:
            if process.cmdline()[1:2] == ["app-server"] and os.getsid(process.pid) == process.pid:
                found.append(process)
        except (psutil.Error, ProcessLookupError):
            continue
    return found


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_under(root):
    """Every live process that belongs to this folder, found without the product's own marker."""
    return [
        process
        for process in psutil.process_iter(["environ", "status", "name", "cmdline"])
        if _folder_of(process).startswith(f"{root}/") and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def _folder_of(process):
    """Its HOME. A gateway has none, and is given its folder."""
    words = process.info["cmdline"] or []
    if "turnkeeper.sandbox.gateway.daemon" in words:
        return words[-1]
    return (process.info["environ"] or {}).get("HOME", "")


def mcp_server(**fields):
    return {
        "command": sys.executable,
        "args": [str(Path(__file__).with_name("mcp_server.py"))],
        "required": True,
        **fields,
    }


def outputs(client, model, session, *commands, **turn):
    """What each command printed when Codex ran it."""
    # One pipe, since Codex merges two in no fixed order.
    model.script(*(shell(f"exec 2>&1; {command}", yield_time_ms=30_000) for command in commands))
    ended = client.run(session, "run these", **turn)
    assert ended.status == "completed", ended.error
    # Code mode puts a heading of its own before the command's.
    headings = 2 if model.requests[-1].code_mode else 1
    return [
        text.split("Output:\n", headings)[-1] for text in model.requests[-1].tool_outputs[-len(commands) :]
    ]
