"""The API's operation that brings a `repository` session's work back."""

import os
from pathlib import Path

from turnkeeper.client.calls import Call, operation, route


class BundleOperations:
    @operation
    def save_bundle(self, session: str, file: str | os.PathLike[str]) -> Call[None]:
        """The session's work as a git bundle, for `git pull FILE` in a clone of its repository."""
        return Call("GET", route("sessions", session, "bundle"), type(None), timeout=None, save_as=Path(file))
