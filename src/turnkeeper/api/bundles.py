"""What the API says of a `repository` session's bundle."""

from typing import Annotated

from msgspec import Meta, Struct

from turnkeeper.api.changes import Skipped
from turnkeeper.api.sessions import Body

FINGERPRINT_HEADER = "Turnkeeper-Fingerprint"


class BundleReceipt(Body, frozen=True):
    fingerprint: Annotated[
        str, Meta(max_length=512, description=f"The saved bundle's {FINGERPRINT_HEADER} header")
    ]


class SavedBundle(Struct, frozen=True):
    # Work that no bundle can hold, so that only the session has it.
    skipped: list[Skipped]
