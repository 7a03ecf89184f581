import codecs
import sys

import click

from turnkeeper.api.execution import ExecExited, OutputStream
from turnkeeper.cli.flags import SECONDS
from turnkeeper.cli.output import json_option, print_json
from turnkeeper.client import Client
from turnkeeper.formatting import escape_controls, strip_colour

_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Printer:
    """Gives a pipe the bytes as they are, and a terminal only text: the agent may have written them."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")
        }

    def write(self, stream: OutputStream, data: bytes) -> None:
        file = sys.stdout if stream == "stdout" else sys.stderr
        try:
            if self._as_json:
                print_json({"type": "output", "stream": stream, "text": self._decoders[stream].decode(data)})
            elif file.isatty():
                file.write(escape_controls(strip_colour(self._decoders[stream].decode(data))))
            else:
                file.buffer.write(data)
            file.flush()
        except BrokenPipeError:
            # The client would take it for a lost connection.
            raise click.exceptions.Exit(_PIPE_CLOSED) from None


@click.command("exec")
@click.argument("session")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--timeout", type=SECONDS, metavar="SECONDS", help="End it after so long, with status 124.")
@json_option
def command(session: str, words: tuple[str, ...], timeout: float | None, as_json: bool) -> int:
    """Run a command in a session's sandbox, and exit with its status.

    It sees what the agent's commands see, such as their /tmp and their servers, even during a turn. It has
    no input, its output is redacted, and it ends when you leave. It is for admins, and not for a cluster.

    An awake session stays awake meanwhile. A sleeping one gets a sandbox for this command alone, so turns
    wait for it and a second `exec` is refused.

    With --json, each line is `{"type": "output", "stream", "text"}`, and the last is
    `{"type": "exited", "exit_code"}`.
    """
    try:
        result = Client().exec(session, words, timeout=timeout, on_output=_Printer(as_json=as_json).write)
    except KeyboardInterrupt:
        return _INTERRUPTED
    if as_json:
        print_json(ExecExited(result.exit_code))
    return result.exit_code
