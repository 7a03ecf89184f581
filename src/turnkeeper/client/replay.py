"""The API's operations on a session's journal."""

from turnkeeper.client.calls import Call, operation, route
from turnkeeper.protocol.rebuilt import Verification


class ReplayOperations:
    @operation
    def frames(self, session: str, *, after: int = 0, limit: int | None = None) -> Call[bytes]:
        """Journal records as JSON Lines. The one behind an event: `after=event.record - 1, limit=1`."""
        return Call("GET", route("sessions", session, "frames", after=after, limit=limit), bytes)

    @operation
    def replay(self, session: str, *, turn: str | None = None, trace: str | None = None) -> Call[bytes]:
        """Rebuilt events as JSON Lines, which `protocol.rebuilt.RebuiltEvent` describes."""
        return Call("GET", route("sessions", session, "replay", turn=turn, trace=trace), bytes, timeout=None)

    @operation
    def verify(self, session: str) -> Call[Verification]:
        return Call("GET", route("sessions", session, "verification"), Verification, timeout=None)
