"""The API's operations on named tokens."""

from typing import Unpack

from turnkeeper.client.calls import Call, operation, route
from turnkeeper.protocol.api import Page
from turnkeeper.protocol.tokens import GrantChanges, IssuedToken, Role, Token


class TokenOperations:
    @operation
    def create_token(
        self, name: str, role: Role = "member", **grants: Unpack[GrantChanges]
    ) -> Call[IssuedToken]:
        return Call("POST", route("tokens"), IssuedToken, {"name": name, "role": role, **grants})

    @operation
    def tokens(self) -> Call[Page[Token]]:
        return Call("GET", route("tokens"), Page[Token])

    @operation
    def update_token(self, name: str, **grants: Unpack[GrantChanges]) -> Call[Token]:
        return Call("PATCH", route("tokens", name), Token, grants)

    @operation
    def revoke_token(self, name: str) -> Call[Token]:
        return Call("POST", route("tokens", name, "revoke"), Token)
