"""The bodies and answers of signing a browser in."""

from typing import Annotated

from msgspec import Meta, Struct

from turnkeeper.protocol.api import Body
from turnkeeper.protocol.patterns import matching

# Browsers read `//host`, `/\host` and `/<tab>/host` as another site.
LOCAL_PATH = r"^/(?!/)[^\\\x00-\x1f\x7f]*\Z"
_LocalPath = Annotated[str, matching(LOCAL_PATH, "a path on this site, such as /health", max_length=2048)]


class NewSignIn(Body, frozen=True):
    next: Annotated[_LocalPath, Meta(description="The page to open")] = "/"


class SignInLink(Struct, frozen=True):
    # To be put after the server's URL.
    path: str
    expires_in: int
