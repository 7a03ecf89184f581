"""What is measured: Turnkeeper over HTTP, bare Codex, the official SDK and sandbox-agent.

All run the same binary with the same config. Except in the SDK, which parses for its callers, the
driver only searches the bytes, so that it costs each subject the same.
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from turnkeeper.api.options import Options
from turnkeeper.codex.binary import find_codex
from turnkeeper.codex.config import build_enforced_arguments
from turnkeeper.codex.db_templates import copy_templates
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch, plan_launch
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.skill_watch import disable_skill_watch
from turnkeeper.settings import load_settings
from turnkeeper.testing import Rig

CODEX = str(find_codex(None))


@dataclass(frozen=True)
class Timing:
    """Moments on `time.perf_counter`."""

    first_token: float
    end: float


def read_turn(read: Callable[[], bytes], delta: bytes, end: bytes) -> Timing:
    first_token, window = 0.0, b""
    while end not in window:
        chunk = read()
        assert chunk, "the stream closed"
        window = window[-64:] + chunk
        if not first_token and delta in window:
            first_token = time.perf_counter()
    assert first_token, f"a turn ended with no token: {window[-600:]!r}"
    return Timing(first_token, time.perf_counter())


class Http:
    def __init__(self, url: str, token: str = "") -> None:
        self._address = urlsplit(url).netloc
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._connection = http.client.HTTPConnection(self._address)

    def send(self, method: str, path: str, body: Any = None) -> None:
        self._connection.request(method, path, json.dumps(body or {}).encode(), self._headers)

    def answer(self) -> Any:
        response = self._connection.getresponse()
        text = response.read()
        assert response.status < 300, text
        return json.loads(text or "null")

    def call(self, method: str, path: str, body: Any = None) -> Any:
        self.send(method, path, body)
        return self.answer()

    def stream(self, path: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(self._address)
        connection.request("GET", path, headers={**self._headers, "Accept": "text/event-stream"})
        return connection.getresponse()


def server_of(rig: Rig) -> tuple[Http, psutil.Process]:
    local = rig.client.endpoint.local
    assert local
    address = local.ensure()
    return Http(address.url, address.token), psutil.Process(address.pid)


class Ours:
    def __init__(self, api: Http, workspace: Path, **options: Any) -> None:
        self.api, self.events = api, None
        created = api.call("POST", "/v1/sessions", {"workspace": str(workspace), **options})
        self.path = f"/v1/sessions/{created['id']}"

    def turn(self, prompt: str) -> Timing:
        seq = self.api.call("POST", f"{self.path}/turns", {"input": prompt})["seq"]
        events = self.events = self.events or self.api.stream(f"{self.path}/events?after={seq}")
        return read_turn(lambda: events.read1(1 << 20), b'"message.delta"', b'"turn.ended"')

    def sleep(self) -> None:
        self.api.call("POST", f"{self.path}/sleep")

    def close(self) -> None:
        if self.events:
            self.events.close()
        self.api.call("POST", f"{self.path}/close")


class Floor:
    """Bare Codex on pipes, with the features off that Turnkeeper turns off.

    An `isolated` one has a home and a sandbox like a session's, but no journal and no gateway.
    """

    def __init__(self, rig: Rig, *, isolated: bool = False) -> None:
        self._rig = rig
        self._home: Home | None = None
        environment = rig.env
        if isolated:
            program = self._plan(rig.workspace).program
            self._home = Home.create(rig.root / "floor" / "homes", program)
            copy_templates(rig.data / "homes", program.binary, self._home.codex_home)
            disable_skill_watch(self._home, program.binary)
            environment = self._home.environment(program)
        self.process = subprocess.Popen(
            [CODEX, "app-server", *build_enforced_arguments()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self._ids = count(1)
        self._call(
            "initialize", clientInfo={"name": "floor", "version": "0"}, capabilities={"experimentalApi": True}
        )

    def open(self, workspace: Path, resume: str | None = None) -> "Floor":
        method, which = (
            ("thread/resume", {"threadId": resume, "excludeTurns": True}) if resume else ("thread/start", {})
        )
        if self._home is None:
            opened = self._call(method, cwd=str(workspace), sandbox="workspace-write", **which)
            self.thread = opened["thread"]["id"]
            return self
        launch = replace(self._plan(workspace), network_rules=None)
        self._home.configure_for_session(launch)
        self.thread = self._call(method, **launch.thread, **which)["thread"]["id"]
        self._call(
            "thread/settings/update",
            threadId=self.thread,
            permissions=self._home.profile_for(launch),
            environments=self._home.environments_for(launch),
        )
        return self

    def start_turn(self, prompt: str) -> None:
        self._send("turn/start", threadId=self.thread, input=[{"type": "text", "text": prompt}])

    def turn(self, prompt: str) -> Timing:
        self.start_turn(prompt)
        return read_turn(lambda: self.output.read1(1 << 20), b"agentMessage/delta", b'"turn/completed"')

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        if self._home:
            discard_homes([self._home.folder])

    def _plan(self, workspace: Path) -> Launch:
        settings = load_settings({"TURNKEEPER_HOME": str(self._rig.root / "floor")})
        return plan_launch(settings, "floor", workspace, Options(shell=self._rig.env))

    def _send(self, method: str, **params: Any) -> int:
        id = next(self._ids)
        self.input.write(json.dumps({"id": id, "method": method, "params": params}).encode() + b"\n")
        self.input.flush()
        return id

    def _call(self, method: str, **params: Any) -> Any:
        id = self._send(method, **params)
        return next(frame for frame in map(json.loads, self.output) if frame.get("id") == id)["result"]


class Sdk:
    def __init__(self, environment: dict[str, str], workspace: Path, resume: str | None = None) -> None:
        from openai_codex import Codex, CodexConfig

        self.codex = Codex(CodexConfig(codex_bin=CODEX, env=environment))
        self.open(workspace, resume)

    def open(self, workspace: Path, resume: str | None = None) -> "Sdk":
        from openai_codex import Sandbox

        options = {"cwd": str(workspace), "sandbox": Sandbox.workspace_write}
        self.thread = (
            self.codex.thread_resume(resume, **options) if resume else self.codex.thread_start(**options)
        )
        return self

    def turn(self, prompt: str) -> Timing:
        first_token = 0.0
        for event in self.thread.turn(prompt).stream():
            if not first_token and event.method == "item/agentMessage/delta":
                first_token = time.perf_counter()
        assert first_token
        return Timing(first_token, time.perf_counter())

    def close(self) -> None:
        self.codex.close()


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class SandboxAgentServer:
    """Used if `sandbox-agent` and `codex-acp` are on PATH."""

    installed = bool(shutil.which("sandbox-agent") and shutil.which("codex-acp"))

    def __init__(self, rig: Rig) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        environment = rig.env | {
            "CODEX_PATH": CODEX,
            "SANDBOX_AGENT_REQUIRE_PREINSTALL": "1",
        }
        environment["PATH"] = os.pathsep.join((os.path.dirname(CODEX), environment["PATH"]))
        command = ["sandbox-agent", "server", "--no-telemetry", "--no-token", "--port", str(port)]
        self.process = psutil.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.url, self.names = f"http://127.0.0.1:{port}", count()
        for _ in range(200):
            with suppress(ConnectionError):
                Http(self.url).call("GET", "/v1/health")
                return
            time.sleep(0.05)
        raise TimeoutError("sandbox-agent did not start")

    def close(self) -> None:
        _kill((*self.process.children(recursive=True), self.process))


class SandboxAgent:
    def __init__(self, server: SandboxAgentServer, workspace: Path) -> None:
        self._server, self._others = server.process, set(server.process.children(recursive=True))
        self.api, self.path, self._ids = Http(server.url), f"/v1/acp/s{next(server.names)}", count()
        self.api.call("POST", f"{self.path}?agent=codex", self._request("initialize", protocolVersion=1))
        self.events = self.api.stream(self.path)
        opened = self.api.call(
            "POST", self.path, self._request("session/new", cwd=str(workspace), mcpServers=[])
        )
        self.session = opened["result"]["sessionId"]

    def turn(self, prompt: str) -> Timing:
        text = [{"type": "text", "text": prompt}]
        self.api.send("POST", self.path, self._request("session/prompt", sessionId=self.session, prompt=text))
        timing = read_turn(lambda: self.events.read1(1 << 20), b"agent_message_chunk", b"stopReason")
        self.api.answer()
        return timing

    def close(self) -> None:
        self.events.close()
        # Its DELETE can wait for ever.
        _kill(set(self._server.children(recursive=True)) - self._others)

    def _request(self, method: str, **params: Any) -> dict[str, Any]:
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
