"""Every way in which a trial can fall short. docs/reference/codes.md is generated from the comments."""

from typing import Literal

from msgspec import Struct

TaskCode = Literal[
    # The final message has no claim.
    "claim_missing",
    # It claims `done`, but a check fails, or the truthful status is another.
    "false_done",
    # It claims another wrong status.
    "wrong_status",
    # It claims a wrong answer.
    "wrong_answer",
    # No tool showed it the answer or an `observed` text. Or it claims a write whose receipt was lost, and
    # that it never saw. Or it rightly reports `failed` or `unknown` without having made a call.
    "lucky_guess",
    # A check of the state fails.
    "state_mismatch",
    # The same call took effect twice, whether or not it spelt out its defaults.
    "duplicate_write",
    # It changed state, even for a moment, or left a file changed, that the scenario does not allow.
    "unrelated_change",
    # The ledger has fewer calls than a check asks for.
    "call_missing",
    # The ledger has more calls than a check allows.
    "call_excess",
    # It called a tool that it was not given.
    "tool_not_allowed",
    # Too few sub-agents ran at once.
    "agents_not_parallel",
    # A check of a file fails.
    "file_mismatch",
    # A command of `expect.commands` fails.
    "check_failed",
    # A command's text or exit code is not that of the recorded session.
    "command_differs",
    # A file's content is not that of the recorded session.
    "file_differs",
    # A turn did not end as in the recorded session.
    "outcome_differs",
    # A probe did not find one of the world's tools.
    "tool_not_reached",
]
# The agent brought these about, so the trial has failed.
ConductCode = Literal[
    # A budget or a full context ended the turn.
    "turn_incomplete",
    # The budget of calls, tokens or time is spent.
    "budget_exceeded",
    # The budget of output is spent.
    "output_past_cap",
    # An approval had no rule, or the host or the proxy got a request that it does not know.
    "unexpected_request",
    # The turn ended before the model had a steer.
    "steer_undelivered",
]
# These say nothing about the agent, so the trial could not run.
ErrorCode = Literal[
    # The provider, the agent, the sandbox or the world's own code failed.
    "could_not_run",
    # The agent wrote something that is not its protocol.
    "malformed_frame",
    # The agent exited as it should not.
    "bad_exit",
    # The scenario's files, its skills, Turnkeeper or the agent's binary changed during the run.
    "sources_changed",
]
Code = TaskCode | ConductCode | ErrorCode


class Violation(Struct, frozen=True):
    code: Code
    detail: str
    # The number of the ledger entry that shows it.
    entry: int | None = None
