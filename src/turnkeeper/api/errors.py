"""The one shape of an error, in HTTP (RFC 9457), in a turn, in the client and under `--json`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct

from turnkeeper.api.catalogue import CATALOGUE

# What decoding raises for bytes that are not the JSON we expect.
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Problem(Struct, frozen=True, kw_only=True):
    type: str
    title: str
    status: int
    code: str
    layer: str
    retryable: bool
    detail: str
    hint: str
    trace_id: str | None = None
    context: dict[str, Any] = {}

    @property
    def exit_code(self) -> int:
        return CATALOGUE[self.code].exit_code if self.code in CATALOGUE else 1


def problem(code: str, detail: str, *, hint: str | None = None, **context: Any) -> Problem:
    entry = CATALOGUE[code]
    return Problem(
        type=f"urn:turnkeeper:error:{code}",
        title=entry.title,
        status=entry.status,
        code=code,
        layer=entry.layer,
        retryable=entry.retryable,
        detail=detail,
        hint=hint or entry.hint,
        context=context,
    )


class TurnkeeperError(Exception):
    """A catalogue error, raised. `problem` says what happened and what to do next."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    @classmethod
    def of(cls, code: str, detail: str, *, hint: str | None = None, **context: Any) -> "TurnkeeperError":
        kind = StoreError if code in StoreError.CODES else cls
        return kind(problem(code, detail, hint=hint, **context))

    @property
    def code(self) -> str:
        return self.problem.code

    def __str__(self) -> str:
        return f"{self.code}: {self.problem.detail}"


class StoreError(TurnkeeperError):
    """A fault of the store. It restarts a host, and ends no turn unless it is not retryable and recurs."""

    CODES = ("store_full", "store_unavailable", "store_corrupt", "store_refused")


@contextmanager
def suppress_codes(*codes: str) -> Iterator[None]:
    """Like `contextlib.suppress`, for the errors that have these codes."""
    try:
        yield
    except TurnkeeperError as error:
        if error.code not in codes:
            raise


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
