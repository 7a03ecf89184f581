"""Starts a real agent as a runner does, with no server, and speaks just enough ACP to it."""

import contextlib
import itertools
import json
import os
import shutil

from support import eventually, need

from turnkeeper.agents.launch import plan_agent_launch
from turnkeeper.agents.process import connect_agent, start_agent
from turnkeeper.api.options import Options
from turnkeeper.codex.process import discard_homes
from turnkeeper.process.pipes import Spool
from turnkeeper.sessions.validation import checked_options
from turnkeeper.settings import load_settings
from turnkeeper.testing.agents import PROGRAMS

SESSION = "ses_test"


def add_agent(rig, name):
    need(shutil.which(PROGRAMS[name]), f"needs {PROGRAMS[name]}, from npm")
    rig.add_agent(name)


def plan(rig, name, workspace=None, **options):
    settings = load_settings(rig.env)
    checked = checked_options(Options(agent=name, shell=rig.env, **options), settings)
    return plan_agent_launch(settings, SESSION, workspace or rig.workspace, checked)


@contextlib.contextmanager
def started(rig, name, workspace=None, **options):
    launch = plan(rig, name, workspace, **options)
    home, process = start_agent(rig.data / "homes", launch)
    try:
        with contextlib.closing(Spool(home.spool, 0)) as spool:
            agent = StartedAgent(launch, home, process, spool)
            agent.call("initialize", protocolVersion=1, clientCapabilities={})
            connect_agent(home)
            yield agent
    finally:
        discard_homes([home.folder])
        process.alive()


class StartedAgent:
    def __init__(self, launch, home, process, spool):
        self.launch = launch
        self.home = home
        self.process = process
        self.meter = home.sandbox.meter
        self.session_id = None
        self.asked = []
        self._spool = spool
        self._ids = itertools.count(1)

    def open(self, session_id=None):
        if session_id:
            self.call("session/load", sessionId=session_id, **self.launch.session_params)["result"]
        self.session_id = (
            session_id or self.call("session/new", **self.launch.session_params)["result"]["sessionId"]
        )
        if mode := self.launch.agent.mode:
            self.call("session/set_mode", sessionId=self.session_id, modeId=mode)["result"]

    def prompt(self, text):
        return self.call("session/prompt", sessionId=self.session_id, prompt=[{"type": "text", "text": text}])

    def call(self, method, **params):
        """Return the reply, having allowed each tool that was asked about meanwhile."""
        number = next(self._ids)
        self._send(id=number, method=method, params=params)

        def read_reply():
            alive = self.process.alive()
            reply = None
            for frame in map(json.loads, self._spool.read_lines()):
                if frame.get("method") == "session/request_permission":
                    self._allow(frame)
                elif "method" in frame and "id" in frame:
                    self._send(id=frame["id"], error={"code": -32601, "message": "Method not found"})
                elif frame.get("id") == number:
                    reply = frame
            assert reply or alive, self.home.stderr_tail()
            return reply

        return eventually(read_reply)

    def _allow(self, frame):
        self.asked.append(frame["params"]["toolCall"])
        option = next(option for option in frame["params"]["options"] if option["kind"] == "allow_once")
        self._send(
            id=frame["id"], result={"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        )

    def _send(self, **frame):
        with open(os.open(self.home.fifo, os.O_RDWR), "w") as fifo:
            print(json.dumps({"jsonrpc": "2.0", **frame}), file=fifo)
