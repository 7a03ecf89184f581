"""Holds a session for Codex's terminal interface, and takes the turns made there back in.

The hold outlives a server, so it is a lease in the journal and a ticket in the session's folder. The
turns of a terminal that was never closed are imported before the next one opens.
"""

import asyncio
import re
from collections.abc import Iterator
from itertools import accumulate, takewhile
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from turnkeeper import clock
from turnkeeper.api import payloads as p
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import merge_options
from turnkeeper.api.replay import NewTerminal, TakenIn, Terminal
from turnkeeper.codex.launch import Launch, plan_standalone
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.rollouts import list_rollout_names
from turnkeeper.codex.terminal import build_terminal_command, build_terminal_variables, create_terminal_home
from turnkeeper.files import remove_tree, sync, write_private
from turnkeeper.formatting import pluralize
from turnkeeper.ids import new_id
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import DECIDED, Record, decode_decision, to_record
from turnkeeper.journal.state import State
from turnkeeper.redaction import Redactor
from turnkeeper.replay.collector import UNNAMED
from turnkeeper.replay.history import History, RecordBuffer, Step
from turnkeeper.replay.threads import RolloutFile, RolloutIndex, read_valid_rollouts
from turnkeeper.runners.choice import require_codex
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.leases import RENEW_SECONDS, Lease, require_open, require_quiet, wait_until
from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.sessions.validation import checked_options
from turnkeeper.store.queries import StoredSession

PURPOSE = "Codex's terminal interface"

# Not `turnId`: on resuming, Codex names the thread's last turn so, whoever ran it.
_CODEX_TURN_ID = re.compile(rb'"turn":\{"id":"([^"]+)"')
_RETURNING: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class _Ticket(Struct):
    version: int
    id: str
    # The size of each rollout when the terminal was opened.
    sizes: dict[str, int]


def _folder(rt: Runtime, session_id: str) -> Path:
    """Return the terminal's folder. Not among the other homes, where a new server would sweep it away."""
    return rt.settings.session_folder(session_id) / "terminal"


def _read_ticket(rt: Runtime, session_id: str) -> _Ticket | None:
    try:
        return msgspec.json.decode((_folder(rt, session_id) / "ticket.json").read_bytes(), type=_Ticket)
    except FileNotFoundError:
        return None


def _lease(rt: Runtime, session_id: str, terminal_id: str) -> Lease:
    return Lease(rt, session_id, terminal_id, PURPOSE)


_BRING_IT_HERE = (
    "Bring it here first: `turnkeeper handoff create SESSION -o FILE`, and then, in your clone and with "
    "TURNKEEPER_URL unset, `turnkeeper handoff resume FILE`."
)


def _session_in_use() -> TurnkeeperError:
    hint = "The terminal's turns are kept in the thread, and the next `open` takes them in."
    return TurnkeeperError.of("session_busy", "The hold ran out, and the session is in use.", hint=hint)


async def open_terminal(rt: Runtime, session: StoredSession, new: NewTerminal) -> Terminal:
    require_codex(session.options, "`open`", "Follow it with `turnkeeper watch` or `turnkeeper ui`.")
    if rt.settings.temporal:
        detail = "A cluster's session lives on a worker, so it cannot be opened in a terminal here."
        raise TurnkeeperError.of("invalid_request", detail, hint=_BRING_IT_HERE)
    options = await rt.secret_store.options(session)
    if new.shell is not None:
        options = checked_options(merge_options(options, {"shell": new.shell}), rt.settings)
    workspace = Path(session.workspace)
    terminal_id = new_id("term")
    await rt.placement.check(session.id, workspace, options)
    launch = plan_standalone(rt.settings, session.id, workspace, options)

    def require_free(state: State) -> None:
        require_open(state)
        require_quiet(state)

    folder = _folder(rt, session.id)
    rollouts = launch.rollouts
    async with _lease(rt, session.id, terminal_id).held(require_free, d.SleepRequested(), hand_on=True):
        await _import_turns(rt, session)
        sizes = {name: (rollouts / name).stat().st_size for name in list_rollout_names(rollouts)}
        write_private(folder / "ticket.json", msgspec.json.encode(_Ticket(1, terminal_id, sizes)))
        home = await asyncio.to_thread(create_terminal_home, folder / "homes", launch)
        state = await rt.journal.state(session.id)
        fork = state.fork or await asyncio.to_thread(_has_another_provider, launch, state.thread_id)
        await rt.journal.record(session.id, d.notice("opened", f"Opened in {PURPOSE}."))
    return Terminal(
        terminal_id,
        session.id,
        build_terminal_command(launch, home, state.thread_id, fork=fork),
        build_terminal_variables(launch, home),
        session.workspace,
        renew_every=RENEW_SECONDS,
    )


def _has_another_provider(launch: Launch, thread_id: str | None) -> bool:
    """Return whether the thread was made with another provider.

    Codex will not resume such a thread, but it will fork it.
    """
    provider = thread_id and RolloutIndex(launch.rollouts).thread(thread_id).meta.model_provider
    return provider not in (None, launch.thread["modelProvider"])


async def renew(rt: Runtime, session: StoredSession, terminal_id: str) -> None:
    """Extend the terminal's lease.

    Refused once the lease has run out and something else has had the session.
    """

    def require_unused(state: State) -> None:
        require_open(state)
        if state.turn or state.agent.process:
            raise TurnkeeperError.of("session_busy", "The session is no longer held for this terminal.")

    if (ticket := _read_ticket(rt, session.id)) is None or ticket.id != terminal_id:
        raise TurnkeeperError.of("session_busy", "This terminal has given the session back.")
    await _lease(rt, session.id, terminal_id).renew(require_unused)


async def close_terminal(rt: Runtime, session: StoredSession, terminal_id: str) -> TakenIn:
    """End the terminal's Codex if it still runs. Repeating this takes nothing in twice."""
    # Both `open` and its keeper may ask at once.
    async with _RETURNING.setdefault(session.id, asyncio.Lock()):
        return await _close(rt, await rt.queries.session(session.id), terminal_id)


async def _close(rt: Runtime, session: StoredSession, terminal_id: str) -> TakenIn:
    ticket = _read_ticket(rt, session.id)
    if ticket is None or ticket.id != terminal_id:
        return TakenIn(session.id, session.state.thread_id, [])
    await _end_terminal(rt, session.id)

    def require_ours_or_free(state: State) -> None:
        reserved = state.reservation(clock.now(state.clock))
        if state.turn or (reserved and reserved.holder != terminal_id):
            raise _session_in_use()

    try:
        async with _lease(rt, session.id, terminal_id).held(require_ours_or_free, d.SleepRequested()):
            return await _import_turns(rt, session)
    finally:
        if (await rt.journal.state(session.id)).needs_host:
            await rt.placement.ensure_hosted(session.id)


async def _end_terminal(rt: Runtime, session_id: str) -> None:
    await asyncio.to_thread(discard_homes, list(_folder(rt, session_id).glob("homes/*")))
    await asyncio.to_thread(stop_gateway, _folder(rt, session_id) / "sandboxes")


async def _import_turns(rt: Runtime, session: StoredSession) -> TakenIn:
    """With the session held: leave no Codex on its thread, and no turn outside its journal."""
    state = (await wait_until(rt, session.id, lambda state: state.agent.process is None)).state
    ticket = _read_ticket(rt, session.id)
    folder = _folder(rt, session.id)
    if ticket is None:
        return TakenIn(session.id, state.thread_id, [])
    await _end_terminal(rt, session.id)
    known: set[str] = set()
    async for batch in rt.journal.batches(session.id):
        known.update(found.decode() for found in _CODEX_TURN_ID.findall(b"\n".join(batch.records())))
    buffer = RecordBuffer(folder / new_id("records"))
    redactor = rt.secret_store.redactor(await rt.secret_store.options(session))
    rollouts = rt.settings.rollouts(session.id)
    taken = await asyncio.to_thread(_collect_turns, rollouts, ticket, known, buffer, redactor)

    message = f"Back from {PURPOSE}, with {pluralize(len(taken), 'new turn')}."
    closing: list[d.Decision] = [d.note(p.Notice("returned", message=message, turn_ids=list(taken)))]
    if taken:
        closing += [d.AgentStopped("The terminal was closed."), d.ThreadChanged([*taken.values()][-1])]

    def close(state: State) -> list[Record]:
        if state.turn or state.agent.process:
            raise _session_in_use()
        return list(map(to_record, closing))

    state = (await rt.journal.append(session.id, close, past=buffer.batches)).state
    await asyncio.to_thread(remove_tree, folder)
    return TakenIn(session.id, state.thread_id, list(taken))


def _collect_turns(
    rollouts: Path, ticket: _Ticket, known: set[str], buffer: RecordBuffer, redactor: Redactor
) -> dict[str, str]:
    """Add the terminal's new turns to the history, and return the thread of each.

    In the terminal, a person can fork a thread or begin another.
    """
    taken: dict[str, str] = {}
    paths = {rollouts / name: ticket.sizes.get(name, 0) for name in list_rollout_names(rollouts)}
    grown = [path for path, size in paths.items() if path.stat().st_size != size]
    for rollout in read_valid_rollouts(sorted(grown, key=lambda path: path.stat().st_mtime)):
        sync(rollout.path)
        if not rollout.meta.is_subagent:
            buffer.add(_read_new_steps(rollout, paths[rollout.path], known, taken), redactor)
    return taken


def _read_new_steps(
    rollout: RolloutFile, size: int, known: set[str], taken: dict[str, str]
) -> Iterator[Step]:
    old_lines = sum(1 for _ in takewhile(lambda end: end <= size, accumulate(map(len, rollout.lines()))))
    opening: Step | None = None
    is_new = False
    for step in History(rollout).steps(rollout.lines()):
        decision = decode_decision(step.record[1:]) if step.record.startswith(DECIDED) else None
        if isinstance(decision, d.ThreadOpened):
            opening = step
            continue
        if isinstance(decision, d.TurnFound):
            turn_id = decision.turn_id
            # A fork of an older thread begins with a copy of its turns.
            is_new = step.position > old_lines and not (turn_id in known or turn_id.startswith(UNNAMED))
            if is_new:
                known.add(turn_id)
                taken[turn_id] = rollout.meta.id
                if opening:
                    yield opening._replace(time=step.time)
                    opening = None
        if is_new:
            yield step
