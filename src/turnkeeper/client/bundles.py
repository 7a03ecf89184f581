"""The API's operation that brings a `repository` session's work back."""

import os
from pathlib import Path

from turnkeeper.client.calls import Call, Headers, new_key, operation, route
from turnkeeper.protocol.bundles import FINGERPRINT_HEADER, BundleReceipt, SavedBundle


class BundleOperations:
    @operation
    def save_bundle(self, session: str, file: str | os.PathLike[str]) -> Call[SavedBundle]:
        """Save the session's work as a git bundle, for `git pull FILE` in a clone of its repository.

        The work counts as fetched once the file is on the disk.
        """

        def send_receipt(headers: Headers) -> Call[SavedBundle]:
            receipt = BundleReceipt(headers.get(FINGERPRINT_HEADER.lower(), ""))
            target = route("sessions", session, "bundle", "receipt")
            return Call("POST", target, SavedBundle, receipt, key=new_key(), timeout=None)

        target = route("sessions", session, "bundle", receipt="true")
        return Call("GET", target, SavedBundle, timeout=None, save_as=Path(file), then=send_receipt)
