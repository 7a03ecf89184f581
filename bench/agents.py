"""Claude Code and Gemini CLI under Turnkeeper, beside each of them bare, if it is on PATH."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import closing
from itertools import count
from typing import Any

from figures import interleaved, report
from subjects import Ours, Timing, read_turn, server_of
from turns import first_token, from_nothing

from turnkeeper.agents.home import build_placeholders, write_home
from turnkeeper.agents.launch import plan_agent_launch
from turnkeeper.api.options import Options
from turnkeeper.settings import load_settings
from turnkeeper.testing import Rig
from turnkeeper.testing.agents import PROGRAMS


class Bare:
    """An agent on pipes, with a session's settings, but no sandbox, gateway or journal."""

    def __init__(self, rig: Rig, name: str) -> None:
        settings = load_settings({"TURNKEEPER_HOME": str(rig.root / "bare")})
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
        self._session = self._call("session/new", **self._launch.session_params)["sessionId"]
        return self

    def turn(self, prompt: str) -> Timing:
        self._send("session/prompt", sessionId=self._session, prompt=[{"type": "text", "text": prompt}])
        return read_turn(lambda: self._output.read1(1 << 20), b"agent_message_chunk", b'"stopReason"')

    def close(self) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _send(self, method: str, **params: Any) -> int:
        id = next(self._ids)
        frame = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        self._input.write(json.dumps(frame).encode() + b"\n")
        self._input.flush()
        return id

    def _call(self, method: str, **params: Any) -> Any:
        id = self._send(method, **params)
        return next(frame for frame in map(json.loads, self._output) if frame.get("id") == id)["result"]


def other_agents(rig: Rig, rounds: int) -> None:
    names = [name for name in ("claude", "gemini") if shutil.which(PROGRAMS[name])]
    for name in names:
        rig.add_agent(name)
    for name in names:
        _measure(rig, name, rounds)


def _measure(rig: Rig, name: str, rounds: int) -> None:
    bare = Bare(rig, name)

    def create() -> Ours:
        return Ours(server_of(rig)[0], rig.workspace, agent=name)

    subjects = {"Turnkeeper": lambda: from_nothing(create), f"bare {name}": lambda: from_nothing(bare.start)}
    report(f"{name}: new session, to first token", interleaved(subjects, rounds))
    with closing(create()) as ours, closing(bare.start()):
        subjects = {"Turnkeeper": lambda: first_token(ours), f"bare {name}": lambda: first_token(bare)}
        report(f"{name}: next turn, to first token", interleaved(subjects, rounds))


SECTIONS = (other_agents,)
