"""Ends the programs that a leaving server's threads still wait for, such as git or a set-up command.

Cancelling a task does not stop its thread, and the process cannot exit before its threads have.
"""

import contextlib
import threading
import time

import psutil

from turnkeeper.process.tracking import RELAY_MARKER

# Enough for the git commands with which a cancelled request cleans up.
PATIENCE_SECONDS = 3
# Asked first, git removes its lock files.
GRACE_SECONDS = 0.2


def end_children() -> None:
    """End every child process from now on, except an agent, which may be meant for the next server."""
    threading.Thread(target=_watch, name="child-reaper", daemon=True).start()


def _watch() -> None:
    deadlines: dict[psutil.Process, float] = {}
    while True:
        now = time.monotonic()
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                if "app-server" not in child.cmdline() and RELAY_MARKER not in child.environ():
                    deadlines.setdefault(child, now + PATIENCE_SECONDS)
        for child in [child for child, deadline in deadlines.items() if now > deadline]:
            _end(child)
            del deadlines[child]
        time.sleep(0.1)


def _end(child: psutil.Process) -> None:
    """End a child and its descendants.

    What it started goes first: once the child has gone, the server may exit at any moment.
    """
    with contextlib.suppress(psutil.Error):
        family = [*child.children(recursive=True), child]
        for signal_to in (psutil.Process.terminate, psutil.Process.kill):
            for process in family:
                with contextlib.suppress(psutil.Error):
                    signal_to(process)
            time.sleep(GRACE_SECONDS)
