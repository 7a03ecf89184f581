"""Recognises files that are likely to hold a secret."""

from fnmatch import fnmatchcase

import re2

from turnkeeper.redaction import Redactor

_TELLING_NAMES = (
    *(".env", ".env.*", "*.env", ".netrc", ".pgpass", ".pypirc", ".git-credentials", ".credentials.json"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.tfstate"),
)
_SAMPLE_WORDS = ("example", "sample", "template", "dist")
_SETTING = r"(?:SECRET|TOKEN|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY)(?:_KEY)?"
# A literal with a digit in it, alone on its line: code that only reads a secret does not match.
_ASSIGNED = re2.compile(
    rf"""(?im){_SETTING}["']?[ \t]*[=:][ \t]*["']?([A-Za-z0-9+/=_-]{{20,}})["']?[,;]?\r?$""".encode()
)
# Also one with headers, as an encrypted or a PGP key has, which redaction does not know.
_PRIVATE_KEY = re2.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----\r?\n")
# Longer than any key, so that one which spans two pieces is seen whole.
OVERLAP = 1 << 14
GIT_CRYPT_HEADER = b"\0GITCRYPT\0"


def explain_unfiltered(filter: str, beginning: bytes, *, stored: bool) -> str | None:
    """Say why a filtered file may not travel. Any filter may encrypt; only git-crypt's output is known."""
    if filter.startswith("git-crypt"):
        return None if beginning.startswith(GIT_CRYPT_HEADER) else "git-crypt would encrypt it"
    return None if stored else f"git's filter {filter!r} may encrypt it"


def explain_suspicion(path: str, content: bytes, redactor: Redactor) -> str | None:
    # `finds` is the quick test, and also takes the end of "flask-admin-…" for a key.
    holds_secret = redactor.finds(content) and redactor.spans(content.decode(errors="replace"))
    if holds_secret or _PRIVATE_KEY.search(content):
        return "it holds a key or a known secret"
    name = path.rpartition("/")[2].lower()
    if any(word in name.split(".") for word in _SAMPLE_WORDS):
        return None
    if any(fnmatchcase(name, pattern) for pattern in _TELLING_NAMES):
        return "files of this name hold secrets"
    if any(set(match[1]) & set(b"0123456789") for match in _ASSIGNED.finditer(content)):
        return "it sets a password or a token"
    return None
