"""Our own entries in the journal, beside the agent's frames."""

from typing import Any

from msgspec import Struct

from turnkeeper.api.actions import ActionCall, ActionRecord, Dispatch, Routed
from turnkeeper.api.errors import Problem
from turnkeeper.api.options import Options
from turnkeeper.api.payloads import Notice, Payload
from turnkeeper.api.sessions import (
    Approval,
    Blocker,
    Ending,
    Input,
    NewTurn,
    Review,
    Runner,
    TurnKind,
    Usage,
    Verdict,
)


class _Decision(Struct, frozen=True, tag_field="decision", tag=True, omit_defaults=True):
    pass


class Configured(_Decision, frozen=True):
    options: Options
    # The vault's keys for the whole options, and for the secrets that earlier options had.
    sealed_as: str | None = None
    former_sealed_as: str | None = None


class TurnAccepted(_Decision, frozen=True):
    turn_id: str
    request: NewTurn
    runner: Runner
    kind: TurnKind = "prompt"
    review: Review | None = None
    routed: Routed | None = None
    # Whether the vault has the request whole, under the turn's id.
    sealed: bool = False


class QueueHeld(_Decision, frozen=True):
    pass


class TurnsReleased(_Decision, frozen=True):
    turn_ids: list[str]


class TurnStarted(_Decision, frozen=True):
    turn_id: str
    runner: Runner


class FellBack(_Decision, frozen=True):
    """Codex could not be started for the running turn, which another runner takes over."""

    turn_id: str
    runner: Runner


class TurnFound(_Decision, frozen=True):
    """A turn that Codex ran outside Turnkeeper. It starts at once, whatever is queued."""

    turn_id: str
    input: str


class StopRequested(_Decision, frozen=True):
    turn_id: str
    status: Ending
    error: Problem


class TurnBlocked(_Decision, frozen=True):
    """The next turn cannot start, or a paused one cannot go on."""

    turn_id: str
    blocker: Blocker


class FailureDismissed(_Decision, frozen=True):
    """A person has seen that the turn failed, and wants nothing done about it."""

    turn_id: str


class LimitReached(_Decision, frozen=True):
    """The running turn waits for a usage limit to reset. Its Codex is gone, and its work is safe."""

    turn_id: str
    resets_at: str
    # When it goes on, by this machine's clock.
    retry_at: float


class LimitReset(_Decision, frozen=True):
    """The waiting turn has its place and its folder again."""

    turn_id: str


class LoginChanged(_Decision, frozen=True):
    """Turns from here on use the ChatGPT login with this digest, or none."""

    login: str | None


class TurnEnded(_Decision, frozen=True):
    """The only thing that ends a turn, queued or running."""

    turn_id: str
    status: Ending
    error: Problem | None = None
    partial: str | None = None
    output: Any = None
    # Set by runners other than Codex, whose reply and usage come in no frame.
    reply: str | None = None
    usage: Usage | None = None
    tell: str | None = None


class UsageFound(_Decision, frozen=True):
    """Tokens that no frame reports: those of the running turn's reviewer, or of a compaction."""

    agent: str | None
    usage: Usage


class SteerAccepted(_Decision, frozen=True):
    steer_id: str
    input: Input
    # For a prompt that was sent as a turn: it is queued as one if Codex does not take it in.
    otherwise: TurnAccepted | None = None
    sealed_as: str | None = None


class SteerDeclined(_Decision, frozen=True):
    """The agent cannot be given this steer during its turn."""

    steer_id: str
    reason: str


class PersonAsked(_Decision, frozen=True):
    approval_id: str


class Answered(_Decision, frozen=True):
    approval_id: str
    verdict: Verdict
    reason: str | None = None
    sealed_as: str | None = None


class HostRequested(_Decision, frozen=True):
    """The gateway asks whether a command may reach a host."""

    request_id: str
    approval: Approval


class HostsAnswered(_Decision, frozen=True):
    """The gateway has the verdicts on these requests."""

    request_ids: list[str]


class ActionRequested(_Decision, frozen=True):
    call: ActionCall
    # The request of Codex's that waits for it.
    codex_call: str | None = None


class ActionHeld(_Decision, frozen=True):
    """A call to an action waits for an approval."""

    call_id: str
    summary: str
    description: str


class ActionSent(_Decision, frozen=True):
    """A call is about to be sent. From here on, it may have acted."""

    call_id: str
    dispatch: Dispatch


class ActionEnded(_Decision, frozen=True):
    record: ActionRecord


class AgentProcess(Struct, frozen=True):
    home: str
    pid: int
    # Seconds after boot, so that setting the clock does not change it.
    started: float
    # Of everything that it was started with; a turn that needs anything else gets a new process.
    fingerprint: str


class CodexStarted(_Decision, frozen=True):
    process: AgentProcess


class AcpStarted(_Decision, frozen=True):
    """An agent that speaks ACP has started, so the frames that follow are in that dialect."""

    process: AgentProcess
    name: str
    title: str
    is_metered: bool = False


class Metered(_Decision, frozen=True):
    """The gateway's count of all that the agent's process has spent."""

    usage: Usage
    calls: int
    # The calls that broke off, whose tokens were estimated.
    estimated: int = 0


class ThreadOpened(_Decision, frozen=True):
    thread_id: str
    model: str | None = None
    version: str | None = None
    # A digest of the standing instructions that the thread now has.
    instructions: str | None = None


class Adopted(_Decision, frozen=True):
    """A new server has shown that the requests still without a reply never arrived."""


class AgentStopped(_Decision, frozen=True, tag="CodexStopped"):
    """The session's agent has gone, whichever it is."""

    reason: str


class ThreadChanged(_Decision, frozen=True):
    """The next turn continues another thread: a fork of it if `fork`, and a new one if there is none."""

    thread_id: str | None
    fork: bool = False


class Told(_Decision, frozen=True):
    """Codex has been given the first `count` notes that waited for it."""

    count: int


class SleepRequested(_Decision, frozen=True):
    pass


class KeptAwake(_Decision, frozen=True):
    """A command of the user's runs in the sandbox, so the session is not idle."""


class Reserved(_Decision, frozen=True):
    """No turn starts before `until`. A lease, so that its holder's crash frees the session."""

    holder: str
    purpose: str
    until: float
    # Released, or overtaken by a turn. One that has merely run out can still be renewed.
    ended: bool = False


class Closed(_Decision, frozen=True):
    pass


class Inherited(_Decision, frozen=True):
    """The records before this one were written elsewhere. They are history, and grant nothing."""


class Noted(_Decision, frozen=True):
    """An event that needs no state of its own. Codex hears `tell` before its next turn.

    Make one with `note`. Its fields are untyped so that any stored one can be read.
    """

    type: str
    data: dict[str, Any]
    turn_id: str | None = None
    tell: str | None = None
    # Names what is said only once in a session.
    once: str | None = None


Decision = (
    Configured
    | TurnAccepted
    | QueueHeld
    | TurnsReleased
    | TurnStarted
    | FellBack
    | TurnFound
    | StopRequested
    | TurnBlocked
    | FailureDismissed
    | LimitReached
    | LimitReset
    | LoginChanged
    | TurnEnded
    | UsageFound
    | SteerAccepted
    | SteerDeclined
    | PersonAsked
    | Answered
    | HostRequested
    | HostsAnswered
    | ActionRequested
    | ActionHeld
    | ActionSent
    | ActionEnded
    | CodexStarted
    | AcpStarted
    | Metered
    | ThreadOpened
    | Adopted
    | AgentStopped
    | ThreadChanged
    | Told
    | SleepRequested
    | KeptAwake
    | Reserved
    | Closed
    | Inherited
    | Noted
)


def note(payload: Payload, *, turn_id: str | None = None, tell: str | None = None) -> Noted:
    """Make the decision that emits `payload` as an event."""
    return Noted(payload.event_type, payload.to_data(), turn_id, tell)


def notice(
    code: str, message: str, *, turn_id: str | None = None, tell: str | None = None, once: str | None = None
) -> Noted:
    return Noted(Notice.event_type, Notice(code, message=message).to_data(), turn_id, tell, once)
