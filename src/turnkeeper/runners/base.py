"""What a host needs from a runner, and the traits by which all other code tells runners apart."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

from turnkeeper.journal.decisions import FellBack, LimitReached, TurnAccepted, TurnEnded
from turnkeeper.journal.state import Outcome

# Seconds between a host's looks at a session in which nothing is happening.
IDLE_POLL = 1.0

Feature = Literal["images", "output_schema", "new_thread"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a runner's turns need, and what they can do."""

    # Its turns wait for a place in the scheduler.
    needs_process: bool = False
    # A cloned workspace is fetched before its turns.
    reads_workspace: bool = False
    # Its turns hold their folder, and get saves, `diff` and `undo`.
    writes_workspace: bool = False
    takes_steers: bool = False
    # Its turns count against budgets and quotas.
    spends_tokens: bool = False
    # What a request may ask for besides an answer to its text.
    features: frozenset[Feature] = frozenset()


AGENT_TRAITS = Traits(
    needs_process=True,
    reads_workspace=True,
    writes_workspace=True,
    takes_steers=True,
    spends_tokens=True,
    features=frozenset({"images", "output_schema", "new_thread"}),
)
_TRAITS = {
    "action": Traits(),
    "inspect": Traits(reads_workspace=True),
    "text": Traits(spends_tokens=True),
}


def traits_of(runner_name: str) -> Traits:
    """Return a runner's traits. Any name but those of the built-in runners is an agent's."""
    return _TRAITS.get(runner_name, AGENT_TRAITS)


class TurnRunner(Protocol):
    """Answers the turns of one session, for one host. A runner with no process implements only `run`."""

    traits: ClassVar[Traits]

    @property
    def awake(self) -> bool:
        """Whether it has a process, which takes a place in the scheduler until `stop`."""
        return False

    async def run(self, accepted: TurnAccepted) -> TurnEnded | FellBack | LimitReached:
        """Run the started turn from wherever its journal has got to, and return what to record.

        A `StoreError` restarts the host. Any other `TurnkeeperError` fails the turn.
        """

    def find_timeout(self, accepted: TurnAccepted) -> Outcome | None:
        """Return the outcome of a turn that has run out of time while it waits for a usage limit."""
        return None

    async def adopt(self) -> None:
        """Take over the process that an earlier host left, if it is still there."""
        return

    async def between_turns(self) -> float:
        """Look after an idle process, and return the seconds until this should be called again."""
        return IDLE_POLL

    async def stop(self, reason: str) -> None:
        """End the session's process, adopted or not, and all that it started."""
        return

    def detach(self) -> None:
        """Leave the process running, for the next host."""
        return
