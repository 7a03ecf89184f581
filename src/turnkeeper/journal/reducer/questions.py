"""Questions that the model asks without stopping. Unlike an approval, one outlives its turn and its Codex.

The answer goes back as a steer, or as a turn of its own once the turn that asked has ended.
"""

from typing import Any

from msgspec.structs import asdict

from turnkeeper.api import payloads as p
from turnkeeper.api.sessions import Approval, Verdict
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import PendingSteer, Question, RunningTurn

MAX_QUESTIONS = 20

_NO_ANSWER = (
    "Nobody will answer this question of yours: {}\n"
    "Go on if a safe assumption lets you, and state it. This approves nothing."
)


def on_asked(r: Reduction, turn: RunningTurn, item_id: str, asked: list[dict[str, Any]]) -> None:
    """Keep the questions of one message. They give no event until the host has judged them."""
    state = r.state
    questions = [
        {
            "id": f"q{number}",
            "question": str(question.get("title")),
            "options": [{"label": label} for label in question.get("options") or ()],
        }
        for number, question in enumerate(asked, 1)
    ]
    approval = Approval(
        id=f"ap_{state.records}",
        session_id=state.session_id,
        turn_id=turn.id,
        kind="question",
        summary=" ".join(str(question["question"]) for question in questions),
        item_id=item_id,
        questions=questions,
    )
    state.questions[approval.id] = Question(approval, r.now, state.seq)
    if len(state.questions) > MAX_QUESTIONS:
        withdraw(r, list(state.questions.values())[:1], "Later questions took its place")


def announce(r: Reduction, question: Question, *, needs_person: bool) -> None:
    if not question.asked:
        question.asked = True
        approval = question.approval
        r.emit(approval.turn_id, p.ApprovalRequested(**asdict(approval), needs_person=needs_person))


def on_answered(r: Reduction, question: Question, verdict: Verdict, reason: str | None) -> None:
    """Settle a question. If it is denied, tell the model, which may be waiting."""
    approval = question.approval
    announce(r, question, needs_person=False)
    _resolve(r, question, verdict, reason)
    turn = r.state.turn
    if verdict.decision == "deny" and turn and turn.id == approval.turn_id and not turn.outcome:
        steer_id = f"steer_{approval.id}"
        text = _NO_ANSWER.format(approval.summary)
        if verdict.reason:
            text += f"\nThe reason given: {verdict.reason}"
        turn.steers[steer_id] = PendingSteer(text, r.state.records, sealed_as=None)
        r.emit(turn.id, p.SteerAccepted(steer_id, text))


def withdraw(r: Reduction, questions: list[Question], reason: str) -> None:
    for question in questions:
        _resolve(r, question, Verdict(decision="deny", by="codex"), reason)


def _resolve(r: Reduction, question: Question, verdict: Verdict, reason: str | None) -> None:
    del r.state.questions[question.approval.id]
    if question.asked:
        r.emit_verdict(question.approval, verdict, reason)
