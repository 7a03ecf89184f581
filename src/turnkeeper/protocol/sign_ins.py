"""The bodies and answers of signing a browser in."""

from typing import Annotated

from msgspec import Meta, Struct

from turnkeeper.protocol.api import Body

# Browsers read `//host`, `/\host` and `/<tab>/host` as another site.
LOCAL_PATH = r"^/(?!/)[^\\\x00-\x1f\x7f]*\Z"


class NewSignIn(Body, frozen=True):
    next: Annotated[str, Meta(pattern=LOCAL_PATH, max_length=2048, description="The page to open")] = "/"


class SignInLink(Struct, frozen=True):
    # To be put after the server's URL.
    path: str
    expires_in: int
