"""The API's operations for an operator: diagnosis, reports, clean-up and Kafka's lag."""

from collections.abc import Sequence

from turnkeeper.client.calls import Call, operation, route
from turnkeeper.protocol.diagnosis import Check, Diagnosis
from turnkeeper.protocol.upkeep import CleanUp, CleanUpRequest, DiskUse, KafkaStatus, Report


class UpkeepOperations:
    @operation
    def doctor(self, session: str | None = None, *, checks: Sequence[Check] = ()) -> Call[Diagnosis]:
        """Check the server's machine; with `session`, as that session would use it."""
        path = ("sessions", session, "doctor") if session else ("doctor",)
        return Call("GET", route(*path, check=list(checks)), Diagnosis)

    @operation
    def report(self, session: str, *, private: bool = False) -> Call[Report]:
        return Call("GET", route("sessions", session, "report", private=private), Report)

    @operation
    def gc(self, *, dry_run: bool = False, idle: float = 0) -> Call[CleanUp]:
        return Call("POST", route("gc"), CleanUp, CleanUpRequest(dry_run=dry_run, idle=idle), timeout=None)

    @operation
    def disk_use(self) -> Call[DiskUse]:
        return Call("GET", route("disk"), DiskUse)

    @operation
    def kafka_status(self) -> Call[KafkaStatus]:
        return Call("GET", route("kafka"), KafkaStatus)
