"""The bodies and answers of signing a browser in."""

from typing import Annotated

from msgspec import Meta, Struct

from turnkeeper.protocol.api import Body

# Browsers read `//host`, `/\host` and `/<tab>/host` as another site.
LocalPath = Annotated[str, Meta(pattern=r"^/(?!/)[^\\\x00-\x1f\x7f]*\Z", max_length=2048)]


class NewSignIn(Body, frozen=True):
    next: Annotated[LocalPath, Meta(description="The page to open")] = "/"


class SignInLink(Struct, frozen=True):
    # To be put after the server's URL.
    path: str
    expires_in: int
