"""Named tokens, browsers' sign-ins, and who a request acts as."""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta, Struct

from turnkeeper.api.patterns import matching
from turnkeeper.api.sessions import Body

Role = Literal["admin", "member"]
Period = Literal["day", "month"]
TokenName = Annotated[
    str,
    matching(
        r"^\w[\w.@-]*\Z",
        "a name of letters and digits, with `_`, `.`, `@` or `-` after the first",
        max_length=64,
    ),
]
Cap = Annotated[int, Meta(ge=0, le=2**62)]

NAMED_PREFIX = "tkn_"


def is_named_token(token: str) -> bool:
    return token.startswith(NAMED_PREFIX)


class Grants(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a token may use. A limit of null is no limit."""

    max_sessions: Annotated[Cap, Meta(description="The most sessions that may be open at once")] | None = None
    max_model_tokens: Annotated[Cap, Meta(description="Removed sessions included")] | None = None
    period: Annotated[Period, Meta(description="Of that limit, in UTC; null for all time")] | None = None
    repositories: Annotated[list[str], Meta(description="The URLs that a member may work on")] = []
    actions: Annotated[list[str], Meta(description="The actions that a member's sessions may call")] = []


class GrantChanges(TypedDict, total=False):
    """The fields of `Grants`, as keyword arguments."""

    max_sessions: int | None
    max_model_tokens: int | None
    period: Period | None
    repositories: list[str]
    actions: list[str]


class NewToken(Grants, frozen=True, kw_only=True):
    name: TokenName
    role: Role = "member"


class Token(NewToken, frozen=True, kw_only=True, forbid_unknown_fields=False):
    sessions: int
    model_tokens: int
    created_at: str
    revoked_at: str | None
    period_model_tokens: Annotated[int | None, Meta(description="Used in the current `period`")] = None


class IssuedToken(Token, frozen=True, kw_only=True):
    token: Annotated[str, Meta(description="Shown this once")]


class Caller(Struct, frozen=True):
    # None for the server's own token.
    name: str | None = None
    admin: bool = True
    grants: Grants = Grants()

    @property
    def owner(self) -> str | None:
        """Whose sessions it sees; None for everyone's."""
        return None if self.admin else self.name

    def may_use(self, action: str) -> bool:
        """Return whether the caller may use an action. `action` is a file's name, or `FILE.ACTION`."""
        return self.admin or not {action, action.partition(".")[0]}.isdisjoint(self.grants.actions)


SERVER = Caller()


# Browsers read `//host`, `/\host` and `/<tab>/host` as another site.
LOCAL_PATH = r"^/(?!/)[^\\\x00-\x1f\x7f]*\Z"
_LocalPath = Annotated[str, matching(LOCAL_PATH, "a path on this site, such as /health", max_length=2048)]


class NewSignIn(Body, frozen=True):
    next: Annotated[_LocalPath, Meta(description="The page to open")] = "/"


class SignInLink(Struct, frozen=True):
    # To be put after the server's URL.
    path: str
    expires_in: int


class SignIn(Struct, frozen=True, kw_only=True):
    """A browser that is signed in."""

    id: str
    token: Annotated[str | None, Meta(description="Whose rights it has; null for the server's own token")]
    user_agent: str | None
    created_at: str
    expires_at: str
    current: Annotated[bool, Meta(description="It sent this request")]
