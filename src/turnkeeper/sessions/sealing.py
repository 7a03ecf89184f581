"""Keeps secrets out of the database: it gets a redacted copy, and the vault keeps the whole value."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec

from turnkeeper.actions.environment import action_secrets
from turnkeeper.codex.launch import user_codex
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.protocol.options import Options
from turnkeeper.protocol.redaction import REDACTED, Redactor
from turnkeeper.settings import Settings
from turnkeeper.store.queries import StoredSession
from turnkeeper.store.vault import Vault

T = TypeVar("T")

OPTIONS_KEY, FORMER_KEY = "options", "former-secrets"
MAX_FORMER = 64

_redactor = lru_cache(maxsize=256)(Redactor)


def masked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options, or changes to them, without the values that are private whatever they look like."""
    public = {name: value for name, value in options.items() if name != "shell"}
    if "secrets" in public:
        public["secrets"] = dict.fromkeys(public["secrets"], REDACTED)
    if "mcp_servers" in public:
        public["mcp_servers"] = {
            name: server and _masked_server(server) for name, server in public["mcp_servers"].items()
        }
    return public


def _masked_server(server: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: dict.fromkeys(value, REDACTED)
        if key in ("env", "http_headers") and isinstance(value, dict)
        else value
        for key, value in server.items()
    }


class Sealing:
    def __init__(self, vault: Vault, settings: Settings) -> None:
        self.vault, self._settings = vault, settings
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def changing(self, session_id: str) -> contextlib.AbstractAsyncContextManager[None]:
        """Hold it from reading a session's options until their change is journaled."""
        return self._locks.setdefault(session_id, asyncio.Lock())

    def redactor(self, *all_options: Options, former: Iterable[str] = ()) -> Redactor:
        return _redactor(frozenset((*self._secrets(*all_options), *former)))

    async def former_secrets(self, session_id: str) -> list[str]:
        """Those that were replaced. A running Codex may still have them, and its thread remembers them."""
        return await self.unseal(session_id, FORMER_KEY, [])

    def _secrets(self, *all_options: Options) -> set[str]:
        secrets = self._settings.secrets
        for options in all_options:
            secrets.update(options.secrets.values(), action_secrets(self._settings, options))
            # A broken config stops Codex from starting; it must not stop a steer or a clean-up.
            with contextlib.suppress(TurnkeeperError):
                secrets |= user_codex(options).secrets()
        return secrets

    async def seal(self, session_id: str, key: str, whole: T, public: T) -> T:
        """Return `public`, having kept `whole` if it differs."""
        if whole != public:
            await self.vault.put(session_id, key, msgspec.json.encode(whole))
        return public

    async def unseal(self, session_id: str, key: str, public: T) -> T:
        whole = await self.vault.get(session_id, key)
        return public if whole is None else msgspec.json.decode(whole, type=type(public))

    async def seal_options(
        self, session_id: str, options: Options, replacing: Options | None = None
    ) -> Options:
        public = self.redactor(options).value(Options(**masked(msgspec.structs.asdict(options))))
        if replacing and (dropped := self._secrets(replacing) - self._secrets(options)):
            former = [secret for secret in await self.former_secrets(session_id) if secret not in dropped]
            await self.seal(session_id, FORMER_KEY, [*former, *dropped][-MAX_FORMER:], [])
        if public == options:
            await self.vault.discard(session_id, OPTIONS_KEY)
        return await self.seal(session_id, OPTIONS_KEY, options, public)

    async def options(self, session: StoredSession) -> Options:
        return await self.unseal(session.id, OPTIONS_KEY, session.options)
