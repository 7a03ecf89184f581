"""The API's operations on handoffs. Files are streamed, and no call has a time limit."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from turnkeeper.client.calls import Call, operation, route
from turnkeeper.client.operations import SessionOperations
from turnkeeper.protocol.handoff import Resumed, Summary, Upload
from turnkeeper.protocol.options import OptionChanges


class HandoffOptions(TypedDict, total=False):
    goal: str
    next: str
    notes: Sequence[str]
    history: bool
    include: Sequence[str]
    exclude: Sequence[str]
    base: str
    all_commits: bool
    wait: float


class HandoffOperations(SessionOperations):
    def _check(self, command: str | None, timeout: float | None) -> dict[str, Any] | None:
        limit = {} if timeout is None else {"timeout": timeout}
        return None if command is None else self._with_shell({"command": command, **limit})

    @operation
    def create_handoff(
        self,
        session: str,
        file: str | os.PathLike[str],
        *,
        check: str | None = None,
        check_timeout: float | None = None,
        **options: Unpack[HandoffOptions],
    ) -> Call[None]:
        """`file` is replaced only once the new one is whole."""
        exclude = [*options.get("exclude", ()), os.path.realpath(file)]
        body = {**options, "exclude": exclude, "check": self._check(check, check_timeout)}
        target = route("sessions", session, "handoff")
        return Call("POST", target, type(None), body, timeout=None, save_as=Path(file))

    @operation
    def preview_handoff(self, session: str, **options: Unpack[HandoffOptions]) -> Call[Summary]:
        return Call("POST", route("sessions", session, "handoff", "preview"), Summary, options, timeout=None)

    @operation
    def upload_handoff(self, file: str | os.PathLike[str]) -> Call[Upload]:
        """Have it verified, and kept for one `resume_handoff`."""
        return Call("POST", route("handoffs"), Upload, Path(file), timeout=None)

    @operation
    def resume_handoff(
        self,
        upload: Upload,
        workspace: str | os.PathLike[str] | None = None,
        name: str | None = None,
        *,
        repository: str | None = None,
        fresh: bool = False,
        branch: str | None = None,
        check: str | None = None,
        check_timeout: float | None = None,
        **options: Unpack[OptionChanges],
    ) -> Call[Resumed]:
        body = {
            "workspace": None if workspace is None else os.path.abspath(workspace),
            "repository": repository,
            "name": name,
            "fresh": fresh,
            "branch": branch,
            "check": self._check(check, check_timeout),
            **self._with_shell(options),
        }
        return Call("POST", route("handoffs", upload.id, "resume"), Resumed, body, timeout=None)
