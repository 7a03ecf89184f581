"""Keeps a session held while `open` runs, and gives it back however `open` ends.

It is a process of its own, outside the terminal's job: Ctrl-Z does not stop it, and it is still there
when the terminal is closed or `open` is killed. Its input is a pipe that only `open` holds.
"""

import contextlib
import select
import subprocess
import sys
from collections.abc import Iterator

from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.protocol.threads import Terminal


@contextlib.contextmanager
def keeping(terminal: Terminal) -> Iterator[None]:
    arguments = (terminal.session_id, terminal.id, str(terminal.renew_every))
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as keeper:
        yield
        keeper.terminate()


def _keep(session_id: str, terminal_id: str, renew_every: str) -> None:
    client = Client()
    # If the hold is lost, closing ends the terminal's Codex: two must not write one thread.
    with contextlib.suppress(TurnkeeperError):
        while not select.select([sys.stdin], [], [], float(renew_every))[0]:
            client.renew_terminal(session_id, terminal_id)
    client.close_terminal(session_id, terminal_id)


if __name__ == "__main__":
    _keep(*sys.argv[1:])
