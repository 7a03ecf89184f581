"""Runs a command in a session's sandbox."""

from collections.abc import Callable, Sequence

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.execution import (
    ExecExited,
    ExecFailed,
    ExecLine,
    ExecOutput,
    ExecResult,
    NewExec,
    OutputStream,
)
from turnkeeper.client.calls import Call, Headers, decode_error, operation, route

OnOutput = Callable[[OutputStream, bytes], object]


class _ExecCall(Call[ExecResult]):
    def __init__(self, session: str, new: NewExec, on_output: OnOutput | None) -> None:
        super().__init__("POST", route("sessions", session, "exec"), ExecResult, new)
        self.on_chunk = self._read_lines
        self._kept = {"stdout": bytearray(), "stderr": bytearray()}
        self._on_output = on_output or (lambda stream, data: self._kept[stream].extend(data))
        self._decode = msgspec.json.Decoder(ExecLine).decode
        self._unfinished = b""
        self._exit_code: int | None = None

    def result(self, status: int, headers: Headers, body: bytes) -> ExecResult:
        if status != 200:
            raise decode_error(status, body)
        if self._exit_code is None:
            raise ConnectionResetError("the server left while the command ran")
        return ExecResult(self._exit_code, bytes(self._kept["stdout"]), bytes(self._kept["stderr"]))

    def _read_lines(self, chunk: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in filter(None, lines):
            match self._decode(line):
                case ExecOutput(stream, data):
                    self._on_output(stream, data)
                case ExecExited(exit_code):
                    self._exit_code = exit_code
                case ExecFailed(error):
                    raise TurnkeeperError(error)


class ExecOperations:
    @operation
    def exec(
        self,
        session: str,
        command: Sequence[str],
        *,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
    ) -> Call[ExecResult]:
        """Run a program, given with its arguments, in the session's sandbox. It has no input.

        `on_output` gets the output as it comes. Without it, the result has all of it.
        """
        if isinstance(command, str):
            detail = 'A command is a list, such as ["sh", "-c", "make test"], and not one string.'
            raise TurnkeeperError.of("invalid_request", detail)
        return _ExecCall(session, NewExec(command=list(command), timeout=timeout), on_output)
