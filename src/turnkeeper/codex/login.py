"""Reads the state of a ChatGPT login: whose it is, when to renew it, and whether a Codex is doing so."""

import base64
import hashlib
import re
import time
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import UNREADABLE

# Codex itself renews in a token's last five minutes.
MIN_RENEWAL_LEAD = 600
# The longest that we wait for a renewal.
RENEWAL_SECONDS = 30

# Codex tells of a renewal in no frame, only in this module's log.
LOGIN_LOGGER = "codex_login::auth::manager"
_RENEWAL_LINE = re.compile(
    rf"^(\S+Z) +\w+ {LOGIN_LOGGER}: (Refreshing token|Failed to refresh)".encode(), re.M
)
_LOG_TAIL = 64 << 10


class _Tokens(Struct):
    access_token: str
    account_id: str | None = None


class _Login(Struct):
    tokens: _Tokens
    auth_mode: str | None = None
    last_refresh: datetime | None = None
    api_key: str | None = msgspec.field(default=None, name="OPENAI_API_KEY")


class _User(Struct):
    chatgpt_user_id: str | None = None


class _Claims(Struct):
    exp: float
    user: _User | None = msgspec.field(default=None, name="https://api.openai.com/auth")


def _parse(content: bytes | None) -> tuple[_Login, _Claims] | None:
    """Return None for anything but a ChatGPT login."""
    try:
        login = msgspec.json.decode(content or b"", type=_Login)
        _, payload, _ = login.tokens.access_token.split(".")
        claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=_Claims)
    except (*UNREADABLE, ValueError):
        return None
    return (login, claims) if login.auth_mode in (None, "chatgpt") else None


def identify_login(content: bytes | None) -> object:
    """Return what tells one login from another. A renewal does not change it: Codex rereads the file."""
    if (parsed := _parse(content)) is None:
        return content
    login, claims = parsed
    return login.tokens.account_id, claims.user, login.api_key


def digest_account(content: bytes | None) -> str | None:
    """Return a name for a ChatGPT login that reveals nothing of it. None for any other login."""
    if _parse(content) is None:
        return None
    return hashlib.sha256(msgspec.json.encode(identify_login(content))).hexdigest()[:16]


def is_renewal_due(content: bytes | None, now: float) -> bool:
    """Return whether a ChatGPT login is in the last tenth of its life, or in its last minutes."""
    if (parsed := _parse(content)) is None:
        return False
    login, claims = parsed
    life = claims.exp - login.last_refresh.timestamp() if login.last_refresh else 0
    return now > claims.exp - max(life / 10, MIN_RENEWAL_LEAD)


def is_renewing(stderr: Path, auth_file: Path) -> bool:
    """Return whether the Codex that writes `stderr` may have spent the refresh token, and not saved the next.

    Ending it, or interrupting its turn, would then lose the login.
    """
    try:
        with stderr.open("rb") as log:
            log.seek(max(stderr.stat().st_size - _LOG_TAIL, 0))
            lines = _RENEWAL_LINE.findall(log.read())
        if not lines or lines[-1][1] != b"Refreshing token":
            return False
        began = datetime.fromisoformat(lines[-1][0].decode()).timestamp()
        # File times are coarser than the clock.
        saved = auth_file.stat().st_mtime > began - 0.01
    except (OSError, ValueError):
        return False
    return not saved and 0 <= time.time() - began < RENEWAL_SECONDS
