"""Seals what a cluster keeps in its database, with the `vault_key` setting. The first byte is the format."""

import hashlib
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from turnkeeper.protocol.errors import TurnkeeperError

PLAIN, AES_GCM = b"\x00", b"\x01"
NONCE_BYTES = 12


def key_fault(detail: str) -> TurnkeeperError:
    hint = "Give every server and worker the same TURNKEEPER_VAULT_KEY, from `openssl rand -base64 32`."
    return TurnkeeperError.of("settings_invalid", detail, hint=hint)


class Cipher:
    """A `label` names a value's row. It is authenticated, so that a value cannot be moved to another."""

    def __init__(self, vault_key: str | None) -> None:
        self._aes = AESGCM(hashlib.sha256(vault_key.encode()).digest()) if vault_key else None

    @property
    def has_key(self) -> bool:
        return self._aes is not None

    def seal(self, value: bytes, *label: object) -> bytes:
        if self._aes is None:
            return PLAIN + value
        nonce = os.urandom(NONCE_BYTES)
        return AES_GCM + nonce + self._aes.encrypt(nonce, value, _joined(label))

    def open(self, box: bytes, *label: object) -> bytes:
        format, body = box[:1], box[1:]
        if format == PLAIN:
            return body
        if self._aes is None:
            raise key_fault("This cluster seals its secrets, and `vault_key` is not set here.")
        try:
            return self._aes.decrypt(body[:NONCE_BYTES], body[NONCE_BYTES:], _joined(label))
        except InvalidTag:
            raise key_fault(
                "`vault_key` is not the one that this cluster's secrets are sealed with."
            ) from None


def _joined(label: tuple[object, ...]) -> bytes:
    return "\0".join(map(str, label)).encode()
