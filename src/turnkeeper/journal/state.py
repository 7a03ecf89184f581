"""All that the reducer remembers of a session. It is committed with every batch, so it stays small.

A turn moves one way, and only decisions move it:

    TurnAccepted -> queued -> TurnStarted -> running -> TurnEnded
                       `---------------------------------^

Frames only inform a running turn: `sent` once Codex may have it, `outcome` once Codex is done
with it. The host reads those, makes the work safe, and then decides the ending.
At a usage limit it may decide `LimitReached` instead: the turn is then `paused` and no longer `sent`,
until `LimitReset`.
"""

from typing import Any

from msgspec import Struct, field, structs

from turnkeeper.api.actions import ActionCall, ActionRecord, Dispatch
from turnkeeper.api.errors import Problem
from turnkeeper.api.plans import PlanUsage
from turnkeeper.api.sessions import Approval, Blocker, Ending, Input, SessionState, TurnKind, Usage, Verdict
from turnkeeper.journal.acp.state import AcpState
from turnkeeper.journal.decisions import AgentProcess, LimitReached, Reserved, TurnAccepted, TurnBlocked
from turnkeeper.journal.jsonrpc import RequestId

# The vault's keys in a state that was stored before decisions named their own. `BY_ID` stands for the id
# of the steer or the approval. The reducer replaces each of these defaults with what its decision names.
OPTIONS_KEY = "options"
FORMER_KEY = "former-secrets"
BY_ID = ""
# Who answers a request that the sandbox makes needless. Such a request has no events.
BY_SANDBOX = "sandbox"
# The `method` of a call that comes from the gateway, and is answered there.
HOST_REQUEST = "gateway/connect"
MAX_COMMAND_KEPT = 500


def _resolve_key(sealed_as: str | None, id: str) -> str | None:
    return id if sealed_as == BY_ID else sealed_as


class _State(Struct, omit_defaults=True):
    """A part of the state. It is stored, so a field that is renamed keeps its stored `name`."""


class ClockSetting(Struct, frozen=True):
    """How a machine's clock was set at some moment: the time of the boot, by that clock."""

    boot_id: str
    booted_at: float


class OptionsVersion(Struct, frozen=True):
    """A `Configured` record, and the vault's key for its whole options."""

    record: int
    key: str | None


class QueuedTurn(_State):
    id: str
    number: int
    kind: TurnKind
    trace_id: str | None
    # The record with its `TurnAccepted`, which has the prompt; 0 for a turn that Codex began.
    record: int
    seq: int
    holds: bool = True
    held: bool = False
    # Whether the vault may have its request, under its id.
    sealed: bool = True


class Outcome(_State):
    status: Ending
    error: Problem | None = None


class Message(_State):
    item_id: str
    text: str
    phase: str | None = None


class PendingSteer(_State):
    input: Input
    record: int
    otherwise: TurnAccepted | None = None
    sent: bool = False
    sealed_as: str | None = BY_ID
    # The agent may have it, and would act on it again as a turn.
    in_doubt: bool = False


class RunningTurn(_State):
    queued: QueuedTurn
    started_at: float
    runner: str = "codex"
    sent: bool = False
    codex_id: str | None = None
    stop: Outcome | None = None
    stop_requested_at: float = 0
    interrupt_sent: bool = False
    outcome: Outcome | None = None
    fault: Problem | None = None
    # Why its agent stopped, if it has.
    agent_gone: str | None = field(default=None, name="codex_gone")
    open_message: str | None = None
    message: Message | None = None
    # The messages before `message` that the model marked as parts of its answer.
    answer_parts: list[str] = []
    compacting: bool = False
    # Whether any of its agents has compacted, and the tokens that only the rollouts told of.
    compacted: bool = False
    found_usage: Usage = Usage()
    # Tools in progress: their kind, by item id.
    tools: dict[str, str] = {}
    steers: dict[str, PendingSteer] = {}
    # The calls that the `action` runner has finished.
    actions: list[ActionRecord] = []
    usage: Usage = Usage()
    # Whether the thread has its prompt.
    prompted: bool = False
    # When the usage windows that Codex last reported as full reset.
    full_until: str | None = None
    paused: LimitReached | None = None
    pauses: int = 0

    @property
    def id(self) -> str:
        return self.queued.id

    @property
    def joined_reply(self) -> str | None:
        """An answer that came in parts, as one text. None if the last message is the whole reply."""
        if not (self.answer_parts and self.message):
            return None
        last = [] if self.message.phase == "commentary" else [self.message.text]
        return "\n\n".join(filter(None, self.answer_parts + last))

    @property
    def message_id(self) -> str:
        """The id that Codex is given with the prompt or, after a pause, with what continues the turn."""
        return f"{self.id}.{self.pauses}" if self.pauses else self.id

    @property
    def may_have_acted(self) -> bool:
        return self.sent or self.prompted

    def steer_key(self, steer_id: str) -> str | None:
        return _resolve_key(self.steers[steer_id].sealed_as, steer_id)


class OurCall(_State):
    """A request of ours that has no reply yet."""

    method: str
    sent_at: float
    # The turn or steer that it carries.
    subject: str | None = None

    def starts(self, turn: RunningTurn) -> bool:
        # The id alone does not tell: a steer that came too late becomes a turn under the same id.
        return self.subject == turn.id and self.method != "turn/steer"


class AgentCall(_State):
    """A request that the agent, or one of its commands, still waits on."""

    rpc_id: RequestId
    method: str
    params: dict[str, Any]
    received_at: float
    turn_id: str | None
    # None if no person could answer it.
    approval: Approval | None = None
    asked: bool = False
    verdict: Verdict | None = None
    sealed_as: str | None = BY_ID
    # For a call to a declared action: its id, and in the end its answer.
    action_id: str | None = None
    record: ActionRecord | None = None
    sent: bool = False

    @property
    def verdict_key(self) -> str | None:
        return _resolve_key(self.sealed_as, self.approval.id) if self.approval and self.verdict else None

    @property
    def answerable(self) -> bool:
        return bool(self.record if self.action_id else self.verdict or self.approval is None)


class Question(_State):
    """What the model asked without stopping for the answer."""

    approval: Approval
    received_at: float
    seq: int
    asked: bool = False


class PendingAction(_State):
    call: ActionCall
    codex_call: str | None = None
    sent: Dispatch | None = None


class RunningCommand(_State):
    # Cut short if it is long.
    command: str
    turn_id: str | None

    def describe_loss(self) -> str:
        return f"This command of yours was ended when the session's sandbox stopped: {self.command}"


class Connection(_State):
    """What ends with an agent's process."""

    process: AgentProcess | None = None
    thread_id: str | None = None
    our_calls: dict[str, OurCall] = {}
    their_calls: dict[str, AgentCall] = field(default_factory=dict, name="codex_calls")
    # Recent Codex turns, sub-agents' too, and the turn of ours that each belongs to.
    turn_ids: dict[str, str] = {}
    # Sub-agents at work: their Codex turn, by thread.
    subagents: dict[str, str] = field(default_factory=dict, name="agents")
    # Patches in progress; their approval requests do not repeat them.
    patches: dict[str, list[dict[str, Any]]] = {}
    # Commands in progress, by item id. One can outlast its turn.
    commands: dict[str, RunningCommand] = {}
    # Its exec-server has gone, and Codex never starts another.
    sandbox_ended: bool = False
    has_mcp_servers: bool = False
    token_totals: dict[str, int] = {}
    # How many of the session's `untold` notes this process has been given.
    told: int = 0
    # Set if the agent speaks ACP, and so is not Codex.
    acp: AcpState | None = None

    @property
    def title(self) -> str:
        """What messages call the agent."""
        return self.acp.title if self.acp else "Codex"


class State(_State):
    session_id: str
    seq: int = 0
    records: int = 0
    turns: int = 0
    queue: list[QueuedTurn] = []
    turn: RunningTurn | None = None
    blocked: TurnBlocked | None = None
    # The latest turn, if it failed and nobody has acted on that.
    failed_turn: str | None = None
    agent: Connection = field(default_factory=Connection, name="codex")
    # A call outlives the turn and the agent that asked for it.
    actions: dict[str, PendingAction] = {}
    # By approval id. These outlive their turn and their agent too.
    questions: dict[str, Question] = {}
    # The thread to resume. Codex writes no rollout before a thread's first message.
    thread_id: str | None = None
    fork: bool = False
    instructions: str | None = None
    untold: list[str] = []
    # Digests of the notices that are given only once.
    said: list[str] = []
    # Digests of what a person approved for the rest of the session.
    granted: list[str] = []
    granted_hosts: list[str] = []
    usage: Usage = Usage()
    # A digest of its ChatGPT login, and what Codex last reported of that.
    login: str | None = None
    plan: PlanUsage | None = None
    active_at: float = 0
    activity: str = ""
    used_at: float = 0
    expires_after: float | None = None
    # Its latest `Configured` record.
    configured: int = 0
    # The vault's keys that this record names.
    options_key: str | None = OPTIONS_KEY
    former_key: str | None = FORMER_KEY
    # The options that the latest turn started with, if they were replaced while it or its agent runs.
    superseded: OptionsVersion | None = None
    sleep_requested: bool = False
    reserved: Reserved | None = None
    closed: bool = False
    # Events up to this `seq` came from a file: never act on a path, an id or a grant in them.
    inherited: int = 0
    # What the times in this state were read under. The store sets it, not the reducer.
    clock: ClockSetting | None = None

    @property
    def next_turn(self) -> QueuedTurn | None:
        return next((turn for turn in self.queue if not turn.held), None)

    @property
    def current_turn_id(self) -> str | None:
        """The turn that is running or about to."""
        turn = self.turn or self.next_turn
        return turn.id if turn else None

    @property
    def pending_approvals(self) -> list[Approval]:
        calls = self.agent.their_calls.values()
        blocking = [call.approval for call in calls if call.approval and call.asked and not call.verdict]
        return blocking + [question.approval for question in self.questions.values() if question.asked]

    @property
    def awaits_person(self) -> bool:
        """Whether the agent may be silent for want of an answer. An ended turn's question does not count."""
        running = self.turn.id if self.turn else None
        return any(
            approval.id not in self.questions or approval.turn_id == running
            for approval in self.pending_approvals
        )

    @property
    def needs_person(self) -> bool:
        """Whether it has a question, a held turn or a failure for a person to look at."""
        has_held = any(turn.held for turn in self.queue)
        return not self.closed and bool(self.pending_approvals or has_held or self.failed_turn)

    @property
    def latest_options(self) -> OptionsVersion:
        return OptionsVersion(self.configured, self.options_key)

    @property
    def options_in_use(self) -> OptionsVersion:
        return self.superseded or self.latest_options

    @property
    def sealed_keys(self) -> set[str]:
        """The vault's values that are still needed. A key that has left this set never returns."""
        keys = {self.options_key, self.former_key, self.options_in_use.key}
        keys.update(call.verdict_key for call in self.agent.their_calls.values())
        keys.update(queued.id for queued in self.queue if queued.sealed)
        if turn := self.turn:
            keys.update(map(turn.steer_key, turn.steers))
            keys.add(turn.id if turn.queued.sealed else None)
        return set(filter(None, keys))

    @property
    def needs_host(self) -> bool:
        return bool(self.current_turn_id or self.agent.process or self.actions)

    @property
    def name(self) -> SessionState:
        if self.pending_approvals:
            return "waiting"
        if self.current_turn_id:
            return "running"
        if self.closed:
            return "closed"
        return "idle" if self.agent.process else "asleep"

    def shift_times(self, seconds: float) -> None:
        """Move every time along with a clock that was set, so that each wait keeps its length."""
        self.active_at += seconds
        self.used_at += seconds
        if self.turn:
            self.turn.started_at += seconds
            self.turn.stop_requested_at += seconds
            if paused := self.turn.paused:
                self.turn.paused = structs.replace(paused, retry_at=paused.retry_at + seconds)
        for ours in self.agent.our_calls.values():
            ours.sent_at += seconds
        for theirs in self.agent.their_calls.values():
            theirs.received_at += seconds
        for question in self.questions.values():
            question.received_at += seconds
        if self.reserved:
            self.reserved = structs.replace(self.reserved, until=self.reserved.until + seconds)

    def tool_call_for(self, action: PendingAction) -> AgentCall | None:
        return self.agent.their_calls.get(action.codex_call or "")

    def reservation(self, now: float) -> Reserved | None:
        reserved = self.reserved
        return reserved if reserved and not reserved.ended and reserved.until > now else None

    def find_blocker(self, now: float) -> Blocker | None:
        if self.turn is None and self.next_turn and (lease := self.reservation(now)):
            return Blocker("lease", f"the end of {lease.purpose}")
        if self.blocked and self.blocked.turn_id == self.current_turn_id:
            return self.blocked.blocker
        return Blocker("limit", "the usage limit") if self.turn and self.turn.paused else None

    def expired(self, now: float) -> bool:
        if self.expires_after is None or self.current_turn_id:
            return False
        return now - self.used_at > self.expires_after
