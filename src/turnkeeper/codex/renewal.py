"""Renews a ChatGPT login ahead of time, in one Codex, so that no two ever race to do it.

A refresh token works once. Codex does not lock while it spends one, and all but one of the
processes that find the login expired at the same moment fail their turns.
"""

import contextlib
import fcntl
import logging
import os
import time
from pathlib import Path

from turnkeeper import __version__
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Program
from turnkeeper.codex.login import RENEWAL_SECONDS, is_renewal_due
from turnkeeper.codex.process import discard_homes, start_process
from turnkeeper.codex.user_config import UserCodex
from turnkeeper.process.pipes import encode_frame

log = logging.getLogger(__name__)

RETRY_SECONDS = 300

_CLIENT = {"name": "turnkeeper", "version": __version__}
_FRAMES = (
    {"id": "initialize", "method": "initialize", "params": {"clientInfo": _CLIENT}},
    {"id": "renew", "method": "account/read", "params": {"refreshToken": True}},
)
# When each login that stayed due may be tried again. It spares every turn the wait.
_retry_at: dict[bytes, float] = {}


def renew_login_if_due(homes: Path, program: Program) -> None:
    """Renew the user's login if it expires soon, or wait for whoever is doing so. It blocks.

    A failure is only logged: the login may work a while longer, and Codex says so when it does not.
    """
    if read_due_login(program) is None:
        return
    # The folder, since a renewal replaces the file.
    lock = os.open(program.user_home, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if login := read_due_login(program):
            _renew(homes, program)
            if read_due_login(program) == login:
                log.warning("the login in %s could not be renewed", program.user_home)
                _retry_at[login] = time.monotonic() + RETRY_SECONDS
    finally:
        os.close(lock)


def read_due_login(program: Program) -> bytes | None:
    """Return the user's login if it is to be renewed now."""
    with contextlib.suppress(OSError):
        login = (program.user_home / "auth.json").read_bytes()
        user = UserCodex(program.user_home, program.config, program.environment, login)
        may_try = time.monotonic() >= _retry_at.get(login, 0)
        if user.uses_login and not program.api_key and may_try and is_renewal_due(login, time.time()):
            return login
    return None


def _renew(homes: Path, program: Program) -> None:
    home = Home.create(homes, program)
    try:
        with home.fifo.open("r+b", buffering=0) as fifo:
            fifo.write(b"".join(encode_frame(frame) + b"\n" for frame in _FRAMES))
            process = start_process(home, program)
        deadline = time.monotonic() + RENEWAL_SECONDS
        while (
            process.alive() and time.monotonic() < deadline and b'"id":"renew"' not in home.spool.read_bytes()
        ):
            time.sleep(0.02)
    finally:
        discard_homes([home.folder])
