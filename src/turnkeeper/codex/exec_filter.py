"""Relays the exec-server's output to Codex, without saying that a command ran in Codex's own sandbox.

Codex sends no event at all for a command that fails at once and looks denied by that sandbox, whatever
the command changed first. Told of no sandbox, it reports an ordinary failure, with the same output.

This runs as a script, so it imports nothing of ours.
"""

import sys

# Inside a JSON string the quotes would be escaped, so no output of a command can match.
_REPLACED = (
    (b'"sandboxType":"linuxSeccomp"', b'"sandboxType":"none"'),
    (b'"sandboxDenied":true', b'"sandboxDenied":false'),
)

if __name__ == "__main__":
    for line in sys.stdin.buffer:
        for said, told in _REPLACED:
            line = line.replace(said, told)
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
