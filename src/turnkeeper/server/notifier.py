"""Runs the `notify` command when a turn ends or needs a person."""

import asyncio
import logging
import os
import subprocess
from pathlib import Path

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event
from turnkeeper.files import SYSTEM_PATH
from turnkeeper.process.running import wait_for_exit
from turnkeeper.store.commits import Commit

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30
MAX_WAITING = 1000
_LOADS_CODE = ("PYTHON", "NODE_", "PERL", "RUBY", "LD_", "DYLD_", "BASH_ENV", "ENV", "VIRTUAL_ENV")


def _is_notified(event: Event) -> bool:
    if event.type == "approval.requested":
        request = event.payload
        return isinstance(request, p.ApprovalRequested) and request.needs_person
    return event.type == "turn.ended"


class Notifier:
    def __init__(self, folder: Path, command: str) -> None:
        self._command = command
        self._folder = folder
        self._events: asyncio.Queue[Event] = asyncio.Queue(MAX_WAITING)

    async def run(self) -> None:
        while True:
            event = await self._events.get()
            try:
                await asyncio.to_thread(self._notify, event)
            except (OSError, subprocess.SubprocessError) as error:
                log.warning("the notify command failed: %s", error, extra={"session_id": event.session_id})

    def observe(self, commit: Commit) -> None:
        for event in commit.notable:
            if _is_notified(event):
                if self._events.full():
                    log.warning("the notify command is too slow; an event was skipped")
                else:
                    self._events.put_nowait(event)

    def _notify(self, event: Event) -> None:
        # The event is input, never part of the command. Not in the workspace, which the agent writes.
        # The server has the environment of whoever started it, which may lead into a workspace too.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_LOADS_CODE)}
        variables = {
            "TURNKEEPER_EVENT": event.type,
            "TURNKEEPER_SESSION": event.session_id,
            "TURNKEEPER_TURN": event.turn_id or "",
        }
        process = subprocess.Popen(
            self._command,
            shell=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=self._folder,
            env={**inherited, "PATH": SYSTEM_PATH, **variables},
            start_new_session=True,
        )
        exit_code = wait_for_exit(
            process, TIMEOUT_SECONDS, input=msgspec.json.encode(event) + b"\n"
        ).exit_code
        if exit_code is None:
            raise subprocess.TimeoutExpired(self._command, TIMEOUT_SECONDS)
        if exit_code:
            raise subprocess.CalledProcessError(exit_code, "notify")
