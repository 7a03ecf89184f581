"""What Codex's frames mean to the reducer, in orders that the real one shows only by chance."""

import json

from turnkeeper.api.sessions import NewTurn, Runner
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import received_record, sent_record, to_record
from turnkeeper.journal.reducer.reduce import reduce
from turnkeeper.journal.state import State

RUNNER = Runner("codex")


def request(id, method, **params):
    return sent_record(json.dumps({"id": id, "method": method, "params": params}).encode())


def reply(id, **answer):
    return received_record(json.dumps({"id": id, **answer}).encode())


def refusal(id):
    return reply(id, error={"code": -32600, "message": "no"})


def start_turn_from_unanswered_steer():
    state = State("s")
    late = d.TurnAccepted("late", NewTurn(input="more"), RUNNER)
    records = [
        to_record(d.TurnAccepted("first", NewTurn(input="hi"), RUNNER)),
        to_record(d.TurnStarted("first", RUNNER)),
        to_record(d.SteerAccepted("late", "more", late)),
        request("steer", "turn/steer", clientUserMessageId="late"),
        to_record(d.TurnEnded("first", "completed")),
        to_record(d.TurnStarted("late", RUNNER)),
        request("start", "turn/start", clientUserMessageId="late"),
    ]
    reduce(state, records, 0)
    return state


def test_the_refusal_of_a_steer_does_not_fail_the_turn_that_it_became():
    state = start_turn_from_unanswered_steer()
    reduce(state, [refusal("steer")], 0)
    assert state.turn.outcome is None
    reduce(state, [refusal("start")], 0)
    assert state.turn.outcome.error.detail == "turn/start: no"


def test_an_unanswered_steer_does_not_make_a_new_host_send_its_turn_again():
    state = start_turn_from_unanswered_steer()
    reduce(state, [reply("start", result={}), to_record(d.Adopted())], 0)
    assert state.turn.sent
