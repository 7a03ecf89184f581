"""Keeps secrets out of the database: it gets a redacted copy, and the vault keeps the whole value.

A sealed value never changes. It has a fresh key, which the decision with its redacted copy names, so the
committed journal alone says which value applies. A value that the state does not name is discarded.
"""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection

from turnkeeper.actions.environment import collect_action_secrets
from turnkeeper.agents.providers import collect_agent_keys
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.launch import user_codex
from turnkeeper.ids import new_id
from turnkeeper.journal.decisions import Configured
from turnkeeper.journal.records import Record
from turnkeeper.journal.state import FORMER_KEY, OPTIONS_KEY, State
from turnkeeper.redaction import REDACTED, Redactor
from turnkeeper.settings import Settings
from turnkeeper.store.commits import Commit, Decide, SpoolCursor, lock_state
from turnkeeper.store.database import Job
from turnkeeper.store.idempotency import IdempotencyKey
from turnkeeper.store.journal import Journal
from turnkeeper.store.queries import StoredSession
from turnkeeper.store.vault import Vault

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_FORMER = 64
# How the keys that a state can name begin. The vault holds other things too.
_KEY_PREFIXES = ("sealed_", "turn_", "steer_", "ap_", OPTIONS_KEY, FORMER_KEY)
_NEVER_SECRET = ("agent", "permissions", "approvals", "network", "apps", "confined", "text_fallback")


def mask_options(options: Mapping[str, Any]) -> dict[str, Any]:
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


def build_redactor(settings: Settings, *all_options: Options, former: Iterable[str] = ()) -> Redactor:
    return Redactor({*_collect_secrets(settings, *all_options), *former})


def _collect_secrets(settings: Settings, *all_options: Options) -> set[str]:
    secrets = settings.secrets
    for options in all_options:
        secrets.update(options.secrets.values(), collect_action_secrets(settings, options))
        secrets |= collect_agent_keys(settings, options)
        # A broken config stops Codex from starting; it must not stop a steer or a clean-up.
        with contextlib.suppress(TurnkeeperError):
            secrets |= user_codex(options).secrets()
    return secrets


class Sealed(dict[str, bytes]):
    """The whole values for one commit, by key."""

    def add(self, whole: T, public: T, key: str | None = None) -> str | None:
        """Return the key for the decision to name, or None if the public copy is whole."""
        if whole == public:
            return None
        key = key or new_id("sealed")
        self[key] = msgspec.json.encode(whole)
        return key


class SecretStore:
    def __init__(self, vault: Vault, journal: Journal, settings: Settings) -> None:
        self.vault = vault
        self._journal = journal
        self._settings = settings
        # Keys whose commit is on its way.
        self._staged: set[str] = set()

    def redactor(self, *all_options: Options, former: Iterable[str] = ()) -> Redactor:
        return build_redactor(self._settings, *all_options, former=former)

    async def append(
        self,
        session_id: str,
        decide: Decide,
        sealed: Sealed | None = None,
        *,
        cursor: SpoolCursor | None = None,
        epoch: int | None = None,
        once: IdempotencyKey | None = None,
        also: Job[None] | None = None,
    ) -> Commit:
        """Append to the journal with the values that the records name, and discard those now done with."""
        keys = set(sealed or ())

        def note_keys_and_decide(state: State) -> list[Record]:
            keys.update(state.sealed_keys)
            return list(decide(state))

        try:
            async with self.staging(session_id, sealed or Sealed(), also) as job:
                commit = await self._journal.append(
                    session_id, note_keys_and_decide, cursor=cursor, epoch=epoch, once=once, also=job
                )
        except Exception:
            # A commit whose connection broke may have happened, so only the state can tell.
            if sealed:
                await self.sweep(session_id)
            raise
        with _leaving_to_next_sweep(session_id):
            for key in keys - commit.state.sealed_keys:
                await self.vault.discard(session_id, key)
        return commit

    @asynccontextmanager
    async def staging(
        self, session_id: str, sealed: Sealed, also: Job[None] | None = None
    ) -> AsyncIterator[Job[None]]:
        """Yield the job, `also` included, that the commit which names these values must run."""

        def run_jobs(connection: Connection) -> None:
            for job in filter(None, jobs):
                job(connection)

        self._staged.update(sealed)
        try:
            jobs = [also, *[await self.vault.stage(session_id, key, value) for key, value in sealed.items()]]
            yield run_jobs
        finally:
            self._staged.difference_update(sealed)

    async def sweep(self, session_id: str, named: Iterable[str] = ()) -> None:
        """Discard the values that the state does not name, such as those that a crash left.

        `named` are keys known to be in use. If the vault has no others, the session is not locked.
        """
        with _leaving_to_next_sweep(session_id):
            keys = {key for key in await self.vault.list_keys(session_id) if key.startswith(_KEY_PREFIXES)}
            if keys := keys.difference(named, self._staged):
                # Under the lock, so as to come after a commit whose caller has stopped waiting.
                state = await self._journal.database.write(lambda db: lock_state(db, session_id))
                for key in keys - state.sealed_keys:
                    await self.vault.discard(session_id, key)

    async def unseal(self, session_id: str, key: str | None, public: T) -> T:
        """Return the whole value, or `public` if there is none."""
        whole = await self.vault.get(session_id, key) if key else None
        return public if whole is None else msgspec.json.decode(whole, type=type(public))

    def seal_options(self, sealed: Sealed, options: Options, former: Iterable[str] = ()) -> Configured:
        """Return the decision that sets these options, having added its whole values to `sealed`."""
        public = self.redactor(options).value(Options(**mask_options(msgspec.structs.asdict(options))))
        return Configured(public, sealed.add(options, public), sealed.add(list(former), []))

    async def seal_change(self, sealed: Sealed, state: State, old: Options, new: Options) -> Configured:
        """Do as `seal_options`, and remember the secrets that the change drops.

        The decision holds only while the session's latest `Configured` is still that of `state`.
        """
        dropped = _collect_secrets(self._settings, old) - _collect_secrets(self._settings, new)
        former = [secret for secret in await self.former_secrets(state) if secret not in dropped]
        return self.seal_options(sealed, new, [*former, *dropped][-MAX_FORMER:])

    async def former_secrets(self, state: State) -> list[str]:
        """Return the replaced secrets. A running Codex may still have them, and its thread remembers them."""
        while state.former_key:
            if whole := await self.vault.get(state.session_id, state.former_key):
                return msgspec.json.decode(whole, type=list[str])
            latest = await self._journal.state(state.session_id)
            if latest.configured == state.configured:
                break
            state = latest
        return []

    async def options(self, session: StoredSession) -> Options:
        """Return the session's options, whole: those of `session`, or newer ones if they have gone."""
        if session.state.options_key is None:
            return session.options
        return await self.load_options(session.state)

    async def load_options(self, state: State, *, in_use: bool = False) -> Options:
        """Return the latest options or, with `in_use`, those that the latest turn started with."""
        version = state.options_in_use if in_use else state.latest_options
        whole = await self._get_options(state.session_id, version.key) if version.key else None
        if whole and version.key != OPTIONS_KEY:
            return whole
        if version.key and not whole:
            # A change since `state` was read discards them.
            latest = await self._journal.state(state.session_id)
            if version.key not in latest.sealed_keys:
                return await self.load_options(latest, in_use=in_use)
        record = await self._journal.record_at(state.session_id, version.record)
        public = msgspec.json.decode(record[1:], type=Configured).options
        if not whole:
            return public
        # Earlier versions overwrote this key even for a change that then failed, so the record prevails.
        return msgspec.structs.replace(whole, **{name: getattr(public, name) for name in _NEVER_SECRET})

    async def _get_options(self, session_id: str, key: str) -> Options | None:
        whole = await self.vault.get(session_id, key)
        return None if whole is None else msgspec.json.decode(whole, type=Options)


@contextlib.contextmanager
def _leaving_to_next_sweep(session_id: str) -> Iterator[None]:
    """Log a failure to discard. An unnamed value applies to nothing, so no request fails over it."""
    try:
        yield
    except (OSError, TurnkeeperError) as error:
        log.warning("an unused sealed value stays for now: %s", error, extra={"session_id": session_id})
