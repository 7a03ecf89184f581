"""The API's operations for an operator: diagnosis, reports, clean-up and Kafka's lag."""

from collections.abc import Sequence

from turnkeeper.client.calls import Call, operation, route
from turnkeeper.protocol.diagnosis import Check, Diagnosis


class UpkeepOperations:
    @operation
    def doctor(self, session: str | None = None, *, checks: Sequence[Check] = ()) -> Call[Diagnosis]:
        """Check the server's machine; with `session`, as that session would use it."""
        path = ("sessions", session, "doctor") if session else ("doctor",)
        return Call("GET", route(*path, check=list(checks)), Diagnosis)
