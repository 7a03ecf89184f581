"""Operations for an operator: diagnosis, clean-up, Kafka, usage, tokens and the console."""

from collections.abc import Sequence
from typing import Unpack

from turnkeeper.api.admin import Check, CleanUp, CleanUpRequest, Diagnosis, DiskUse, KafkaStatus, Report
from turnkeeper.api.auth import Caller, GrantChanges, IssuedToken, NewSignIn, Role, SignIn, SignInLink, Token
from turnkeeper.api.sessions import Page
from turnkeeper.api.usage import UsageReport
from turnkeeper.client.calls import Call, operation, route


class AdminOperations:
    @operation
    def doctor(self, session: str | None = None, *, checks: Sequence[Check] = ()) -> Call[Diagnosis]:
        """Check the server's machine; with `session`, as that session would use it."""
        path = ("sessions", session, "doctor") if session else ("doctor",)
        return Call("GET", route(*path, check=list(checks)), Diagnosis)

    @operation
    def report(self, session: str, *, private: bool = False) -> Call[Report]:
        """Draft a support report. `private` adds ids."""
        return Call("GET", route("sessions", session, "report", private=private), Report)

    @operation
    def gc(self, *, dry_run: bool = False, idle: float = 0) -> Call[CleanUp]:
        """Remove what is no longer needed."""
        return Call("POST", route("gc"), CleanUp, CleanUpRequest(dry_run=dry_run, idle=idle), timeout=None)

    @operation
    def disk_use(self) -> Call[DiskUse]:
        """Measure the data folder."""
        return Call("GET", route("disk"), DiskUse)

    @operation
    def kafka_status(self) -> Call[KafkaStatus]:
        """Get how far publishing to Kafka has come."""
        return Call("GET", route("kafka"), KafkaStatus)

    @operation
    def usage(self, *, days: int = 30, limit: int = 50) -> Call[UsageReport]:
        """Get the usage windows, and the last days' model tokens. `limit` is the most sessions to list."""
        return Call("GET", route("usage", days=days, limit=limit), UsageReport)

    @operation
    def create_token(
        self, name: str, role: Role = "member", **grants: Unpack[GrantChanges]
    ) -> Call[IssuedToken]:
        """Make a named token."""
        return Call("POST", route("tokens"), IssuedToken, {"name": name, "role": role, **grants})

    @operation
    def tokens(self) -> Call[Page[Token]]:
        """List the named tokens."""
        return Call("GET", route("tokens"), Page[Token])

    @operation
    def update_token(self, name: str, **grants: Unpack[GrantChanges]) -> Call[Token]:
        """Change what a named token may do."""
        return Call("PATCH", route("tokens", name), Token, grants)

    @operation
    def revoke_token(self, name: str) -> Call[Token]:
        """Revoke a named token."""
        return Call("POST", route("tokens", name, "revoke"), Token)

    @operation
    def sign_in_link(self, next: str = "/") -> Call[SignInLink]:
        """Make a link that signs one browser in with this client's rights, and opens the console's page
        `next`.
        """
        return Call("POST", route("sign-ins"), SignInLink, NewSignIn(next=next))

    @operation
    def sign_ins(self) -> Call[Page[SignIn]]:
        """List the browsers that are signed in. A member gets only those of their own token."""
        return Call("GET", route("sign-ins"), Page[SignIn])

    @operation
    def end_sign_in(self, sign_in: str) -> Call[None]:
        """Sign one browser out."""
        return Call("DELETE", route("sign-ins", sign_in), type(None))

    @operation
    def caller(self) -> Call[Caller]:
        """Get the name and the rights of this client's token."""
        return Call("GET", route("caller"), Caller)
