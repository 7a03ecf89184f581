"""Keeps a session held while `open` runs, and gives it back however `open` ends.

It is a process of its own, outside the terminal's job: Ctrl-Z does not stop it, and it is still there
when the terminal is closed or `open` is killed. Its input is a pipe that only `open` holds.
"""

import contextlib
import select
import subprocess
import sys
from collections.abc import Iterator

from turnkeeper.api.replay import Terminal
from turnkeeper.client import Client, TurnkeeperError

RETRY_SECONDS = 1


@contextlib.contextmanager
def keep_held(terminal: Terminal) -> Iterator[None]:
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
    pause = float(renew_every)
    while not select.select([sys.stdin], [], [], pause)[0]:
        try:
            client.renew_terminal(session_id, terminal_id)
            pause = float(renew_every)
        except TurnkeeperError as error:
            # The hold is lost. Closing ends the terminal's Codex: two must not write one thread.
            if error.problem.layer == "session":
                break
            pause = RETRY_SECONDS
    client.close_terminal(session_id, terminal_id)


if __name__ == "__main__":
    _keep(*sys.argv[1:])
