"""The API's operation behind `eval from-session`."""

import os
from pathlib import Path

from turnkeeper.client.calls import Call, operation, route


class RecordingOperations:
    @operation
    def recording(self, session: str, file: str | os.PathLike[str]) -> Call[None]:
        """Save the tar file that `protocol.recording` describes."""
        target = route("sessions", session, "recording")
        return Call("GET", target, type(None), timeout=None, save_as=Path(file))
