"""Runs an agent between a FIFO and a spool, and gives it neither. Its argument is a file with the command.

A process's commands can reopen its files and pipes through /proc, but not its sockets. So the agent
gets sockets, and two `cat`s outside its sandbox do the copying. This process becomes the one that
writes the spool, so it exits only when all of the agent's output is there.

It imports nothing of ours, so that it starts quickly.
"""

import json
import os
import signal
import socket
import sys

_CAT = ("/bin/sh", "-c", "exec cat -u")


def _spawn(
    command: list[str] | tuple[str, ...], environment: dict[str, str], *streams: socket.socket | None
) -> None:
    copies = [(os.POSIX_SPAWN_DUP2, end.fileno(), number) for number, end in enumerate(streams) if end]
    os.posix_spawn(command[0], command, environment, file_actions=copies)


def _run(path: str) -> None:
    with open(path, "rb") as file:
        agent = json.load(file)
    # Python ignores these, and its children would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # These are open folders, through which a command could leave its sandbox.
    for lock in agent["locks"]:
        os.set_inheritable(lock, False)
    # Two pairs, since some runtimes take an output that becomes readable for one that was closed.
    to_agent, agents_input = socket.socketpair()
    from_agent, agents_output = socket.socketpair()
    # The marker of the relay itself stays with this process.
    _spawn(_CAT, {name: os.environ[name] for name in ("PATH", "TURNKEEPER_PROCESS")}, None, to_agent)
    try:
        _spawn(agent["command"], agent["environment"], agents_input, agents_output)
    except OSError as error:
        sys.exit(f"The agent did not start: {error}")
    for lock in agent["locks"]:
        os.set_inheritable(lock, True)
    os.dup2(from_agent.fileno(), 0)
    os.execv(_CAT[0], _CAT)


if __name__ == "__main__":
    _run(sys.argv[1])
