"""Seals what a cluster keeps in its database. A box is its format, its key's id, a nonce and AES-GCM."""

import hashlib
import os
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.settings import Settings

FORMAT = b"\x01"
HEADER_BYTES = 8
NONCE_BYTES = 12


def _key_fault(detail: str) -> TurnkeeperError:
    hint = "Give every server and worker the same TURNKEEPER_VAULT_KEY, from `openssl rand -base64 32`."
    return TurnkeeperError.of("settings_invalid", detail, hint=hint)


def _header(key: bytes) -> bytes:
    return (FORMAT + hashlib.sha256(key).digest())[:HEADER_BYTES]


class Cipher:
    """Encrypts and decrypts values.

    A `label` is the primary key of a value's row, so that the value cannot be moved to another.
    """

    def __init__(self, sealing: str, spare: str | None = None) -> None:
        keys = [hashlib.sha256(text.strip().encode()).digest() for text in (sealing, spare) if text]
        self._openers = {_header(key): AESGCM(key) for key in keys}
        # What each box that it seals begins with.
        self.header = _header(keys[0])

    @classmethod
    def of(cls, settings: Settings) -> Self:
        if not settings.vault_key:
            raise _key_fault(
                "A cluster seals the files and secrets in its database, so it needs `vault_key`."
            )
        return cls(settings.vault_key, settings.spare_vault_key)

    def seal(self, value: bytes, *label: object) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return self.header + nonce + self._openers[self.header].encrypt(nonce, value, _encode_label(label))

    def open(self, box: bytes, *label: object) -> bytes:
        opener = self._openers.get(box[:HEADER_BYTES])
        body = box[HEADER_BYTES:]
        if opener is None:
            raise _key_fault("The cluster uses a key that is neither `vault_key` nor `spare_vault_key` here.")
        try:
            return opener.decrypt(body[:NONCE_BYTES], body[NONCE_BYTES:], _encode_label(label))
        except InvalidTag:
            raise TurnkeeperError.of("save_failed", f"The sealed row {label} has been altered.") from None


def _encode_label(label: tuple[object, ...]) -> bytes:
    return "\0".join(map(str, label)).encode()
