"""Relays between Codex and its exec-server, in the sandbox's folder, and steps in twice.

While the sandbox's gate is closed, it passes on only reads, so a turn need not wait for its checkpoint.

It never says that a command ran in Codex's own sandbox. Codex sends no event at all for a command that
fails at once and looks denied by that sandbox, whatever the command changed first. Told of no sandbox, it
reports an ordinary failure, with the same output.

This runs as a script, so it imports nothing of ours.
"""

import _thread
import os
import sys
import time

# Inside a JSON string the quotes would be escaped, so no output of a command can match.
_REPLACED = (
    (b'"sandboxType":"linuxSeccomp"', b'"sandboxType":"none"'),
    (b'"sandboxDenied":true', b'"sandboxDenied":false'),
)
# What Codex asks before it calls the model. A request begins `{"id":1,"method":"NAME",`.
_READS = ([b'"method":"fs/getMetadata"'], [b'"method":"fs/readFile"'])
_GATE_POLL_SECONDS = 0.002


def pass_requests() -> None:
    with open("input", "wb") as server, open(0, "rb") as codex:
        for line in codex:
            while os.path.exists("gate") and line.split(b",", 2)[1:2] not in _READS:
                time.sleep(_GATE_POLL_SECONDS)
            server.write(line)
            server.flush()


def pass_answers() -> None:
    with open("output", "rb") as server:
        for line in server:
            for said, told in _REPLACED:
                line = line.replace(said, told)
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    # Importing `threading` would add milliseconds to each start of a sandbox.
    _thread.start_new_thread(pass_requests, ())
    pass_answers()
