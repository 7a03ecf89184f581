"""Runs a command in a child process, and disturbs it just before one of its system calls."""

import errno
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from turnkeeper.api.errors import TurnkeeperError

_NEED_ROOM = {"open", "os.mkdir", "os.link", "os.symlink"}
_ON_NAMES = {"os.rename", "os.link", "os.remove", "os.symlink"}
_CALLS = _NEED_ROOM | _ON_NAMES | {"os.rmdir", "os.chmod", "subprocess.Popen"}


@dataclass
class Fault:
    # "kill", "save", "full disk" or "no process".
    kind: str
    # How far through the command it strikes, from 0 to 1.
    when: float
    # Whether only the calls that move files count, since there the most can go wrong.
    among_moves: bool = False
    # Saves a file as the user, and returns what it saved.
    save: Callable[[], dict] | None = None


@dataclass
class Outcome:
    # "done", "failed" or "killed".
    status: str
    # The paths that the command said it changed, and those that it said it left out.
    files: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    error: str = ""
    saved: dict = field(default_factory=dict)


def done(answer):
    files, skipped = ([item.path for item in getattr(answer, name, ())] for name in ("files", "skipped"))
    return Outcome("done", files, skipped)


class _Hook:
    """An audit hook. Python calls it before each system call that matters here."""

    def __init__(self, fault, expected):
        self.calls = []
        self.saved = {}
        self.active = True
        self._fault = fault
        self._counted = _CALLS
        if fault and fault.kind in ("full disk", "no process"):
            self._counted = _NEED_ROOM if fault.kind == "full disk" else {"subprocess.Popen"}
        elif fault and fault.among_moves:
            self._counted = _ON_NAMES
        self._left = int(fault.when * sum(call in self._counted for call in expected)) if fault else -1

    def __call__(self, event, arguments):
        if not self.active or event not in _CALLS:
            return
        if event == "open" and (
            isinstance(arguments[0], int) or not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            return
        self.calls.append(event)
        if event in self._counted:
            self._left -= 1
            if self._left == -1:
                self._strike()

    def _strike(self):
        if self._fault.kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self._fault.kind == "save":
            self.saved = self._fault.save()
        else:
            code = errno.ENOSPC if self._fault.kind == "full disk" else errno.ENOMEM
            raise OSError(code, os.strerror(code))


def run_in_child(command, fault, expected):
    """Return the outcome and the calls that it made. `expected` has those of an earlier run."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            sys.addaudithook(hook := _Hook(fault, expected))
            outcome = _attempt(command)
            hook.active = False
            outcome.saved = hook.saved
            with open(writer, "wb") as pipe:
                pickle.dump((outcome, hook.calls), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    if os.WIFSIGNALED(os.waitpid(child, 0)[1]):
        return Outcome("killed"), []
    outcome, calls = pickle.loads(answer)
    assert outcome.status != "crashed", outcome.error
    return outcome, calls


def _attempt(command):
    try:
        return done(command())
    except TurnkeeperError as error:
        return Outcome("failed", error=f"{error.code}: {error.problem.detail}")
    except OSError as error:
        injected = error.errno in (errno.ENOSPC, errno.ENOMEM)
        return Outcome(
            "failed" if injected else "crashed", error=str(error) if injected else traceback.format_exc()
        )
    except Exception:
        return Outcome("crashed", error=traceback.format_exc())
