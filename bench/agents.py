"""Claude Code and Gemini CLI under Turnkeeper, beside each of them bare, if it is on PATH."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from typing import Any

from figures import interleaved, report
from subjects import Ours, Timing, read_turn, server_of
from turns import first_token, from_nothing

from turnkeeper.agents.home import build_placeholders, write_home
from turnkeeper.agents.launch import plan_agent_launch
from turnkeeper.agents.process import connect_agent, start_agent
from turnkeeper.api.options import Options
from turnkeeper.codex.process import discard_homes
from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.settings import load_settings
from turnkeeper.testing import Rig
from turnkeeper.testing.agents import PROGRAMS


class Bare:
    """An agent on pipes, with a session's settings, but no sandbox, gateway or journal."""

    def __init__(self, rig: Rig, name: str) -> None:
        settings = load_settings({"TURNKEEPER_HOME": str(rig.root / type(self).__name__)})
        self._homes = settings.homes
        self._launch = launch = plan_agent_launch(
            settings, name, rig.workspace, Options(agent=name, shell=rig.env)
        )
        write_home(launch, build_placeholders(launch, "", ""))
        own = launch.agent.settings
        self._environment = {
            **rig.env,
            **own.env,
            **launch.configuration.env,
            str(own.home_env): str(launch.home),
        }
        self._ids = count(1)

    def start(self) -> "Bare":
        self._process = subprocess.Popen(
            self._launch.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._launch.sandbox.workspace,
            env=self._environment,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        self._output: Any = self._process.stdout
        self._call("initialize", protocolVersion=1, clientCapabilities={})
        return self._open()

    def turn(self, prompt: str) -> Timing:
        self._send("session/prompt", sessionId=self._session, prompt=[{"type": "text", "text": prompt}])
        return read_turn(self._read, b"agent_message_chunk", b'"stopReason"')

    def close(self) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _open(self) -> "Bare":
        self._session = self._call("session/new", **self._launch.session_params)["sessionId"]
        return self

    def _read(self) -> bytes:
        return bytes(self._output.read1(1 << 20))

    def _send(self, method: str, **params: Any) -> int:
        id = next(self._ids)
        frame = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        self._input.write(json.dumps(frame).encode() + b"\n")
        self._input.flush()
        return id

    def _call(self, method: str, **params: Any) -> Any:
        id = self._send(method, **params)
        rest = b""
        while True:
            chunk = self._read()
            assert chunk, "the agent exited"
            *lines, rest = (rest + chunk).split(b"\n")
            for frame in map(json.loads, lines):
                if frame.get("id") == id:
                    return frame["result"]


class Isolated(Bare):
    """The same in a session's sandbox, behind the gateway, but with no server and no journal."""

    def start(self) -> Bare:
        self._home, self._relay = start_agent(self._homes, self._launch)
        self._input = self._home.fifo.open("r+b", buffering=0)
        self._output = self._home.spool.open("rb")
        self._call("initialize", protocolVersion=1, clientCapabilities={})
        connect_agent(self._home)
        return self._open()

    def close(self) -> None:
        self._input.close()
        self._output.close()
        discard_homes([self._home.folder])

    def _read(self) -> bytes:
        while not (chunk := super()._read()) and self._relay.alive():
            time.sleep(0.001)
        return chunk


def other_agents(rig: Rig, rounds: int) -> None:
    names = [name for name in ("claude", "gemini") if shutil.which(PROGRAMS[name])]
    for name in names:
        rig.add_agent(name)
    try:
        for name in names:
            _measure(rig, name, rounds)
    finally:
        stop_gateway(rig.root / "Isolated" / "sandboxes")


def _measure(rig: Rig, name: str, rounds: int) -> None:
    starts: dict[str, Callable[[], Any]] = {
        "Turnkeeper": lambda: Ours(server_of(rig)[0], rig.workspace, agent=name),
        f"bare {name}": Bare(rig, name).start,
        "the same, isolated as ours is": Isolated(rig, name).start,
    }
    subjects = {label: partial(from_nothing, start) for label, start in starts.items()}
    report(f"{name}: new session, to first token", interleaved(subjects, rounds))
    with ExitStack() as stack:
        started = {label: stack.enter_context(closing(start())) for label, start in starts.items()}
        subjects = {label: partial(first_token, subject) for label, subject in started.items()}
        report(f"{name}: next turn, to first token", interleaved(subjects, rounds))


SECTIONS = (other_agents,)
