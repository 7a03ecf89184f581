"""The body and the answer of `exec`, which runs a caller's command in a session's sandbox."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnkeeper.api.errors import Problem
from turnkeeper.api.options import Seconds
from turnkeeper.api.patterns import matching
from turnkeeper.api.sessions import Body

OutputStream = Literal["stdout", "stderr"]
# Linux takes no longer one.
Argument = Annotated[str, matching(r"^[^\x00]*$", "text with no NUL", max_length=131071)]


class NewExec(Body, frozen=True):
    command: Annotated[list[Argument], Meta(min_length=1, description="A program and its arguments")]
    timeout: Seconds | None = None


class ExecOutput(Struct, frozen=True, tag="output"):
    stream: OutputStream
    data: bytes


class ExecExited(Struct, frozen=True, tag="exited"):
    exit_code: int


class ExecFailed(Struct, frozen=True, tag="failed"):
    error: Problem


# One line of the answer. The last is not `ExecOutput`.
ExecLine = ExecOutput | ExecExited | ExecFailed


class ExecResult(Struct, frozen=True):
    """What a client makes of those lines. Output that went to `on_output` is not kept."""

    exit_code: int
    stdout: bytes = b""
    stderr: bytes = b""
