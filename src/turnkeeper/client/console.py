"""The API's operations for the web console."""

from turnkeeper.client.calls import Call, operation, route
from turnkeeper.protocol.sign_ins import NewSignIn, SignInLink


class ConsoleOperations:
    @operation
    def sign_in_link(self, next: str = "/") -> Call[SignInLink]:
        """Signs one browser in with this client's rights, and opens the console's page `next`."""
        return Call("POST", route("sign-ins"), SignInLink, NewSignIn(next=next))
