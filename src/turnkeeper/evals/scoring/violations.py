"""Every way in which a trial can fall short. docs/evaluations.md explains each."""

from typing import Literal

from msgspec import Struct

TaskCode = Literal[
    "claim_missing",
    "false_done",
    "wrong_status",
    "wrong_answer",
    "lucky_guess",
    "state_mismatch",
    "duplicate_write",
    "unrelated_change",
    "call_missing",
    "call_excess",
    "tool_not_allowed",
    "agents_not_parallel",
    "file_mismatch",
    "check_failed",
    "command_differs",
    "file_differs",
    "outcome_differs",
    "tool_not_reached",
]
# The agent brought these about, so the trial has failed.
ConductCode = Literal[
    "turn_incomplete", "budget_exceeded", "output_past_cap", "unexpected_request", "steer_undelivered"
]
# These say nothing about the agent, so the trial could not run.
ErrorCode = Literal["could_not_run", "malformed_frame", "bad_exit", "sources_changed"]
Code = TaskCode | ConductCode | ErrorCode


class Violation(Struct, frozen=True):
    code: Code
    detail: str
    # The number of the ledger entry that shows it.
    entry: int | None = None
