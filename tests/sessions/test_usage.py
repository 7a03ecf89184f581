"""What sessions have spent, and limits for a day or a month."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

from server.tokens.clients import client_with
from support import refused


def make_member(rig, client, name, **grants):
    token = client.create_token(name, repositories=[str(rig.workspace)], **grants).token
    member = client_with(rig, token)
    return member, member.create_session(repository=str(rig.workspace), name=f"{name}s").id


def test_usage_counts_removed_sessions_and_a_member_sees_only_its_own(chatgpt, rig, client, session):
    member, own = make_member(rig, client, "ada")
    ours = client.run(session, "one").usage + client.run(session, "two").usage
    assert (member.usage().sessions, member.usage().plans) == ([], [])
    theirs = member.run(own, "three").usage
    client.remove_session(session)

    usage = client.usage()
    assert usage.total == ours + theirs
    assert [(one.name, one.removed, one.usage) for one in usage.sessions] == [
        ("work", True, ours),
        ("adas", False, theirs),
    ]
    assert [(token.name, token.usage) for token in usage.tokens] == [(None, ours), ("ada", theirs)]
    seen = member.usage()
    assert (seen.total, seen.sessions, seen.tokens) == (theirs, usage.sessions[1:], usage.tokens[1:])
    assert seen.plans == usage.plans == [member.session(own).plan_usage]
    assert "work (removed)" in rig.cli("usage").stdout
    with refused("invalid_request"):
        client.usage(days=0)


def test_a_limit_for_a_period_starts_anew(rig, client):
    member, own = make_member(rig, client, "ada", max_model_tokens=1, period="day")
    spent = member.run(own, "one").usage.total_tokens
    with refused("quota_exceeded") as caught:
        member.send(own, "two")
    error = caught.value.problem
    assert error.retryable
    assert (
        0 < (datetime.fromisoformat(error.context["resets_at"]) - datetime.now(UTC)).total_seconds() < 86400
    )
    assert f"{spent:,} of 1 this month" in rig.cli("token", "update", "ada", "--per", "month").stdout

    with closing(sqlite3.connect(rig.data / "turnkeeper.db")) as database, database:
        database.execute("UPDATE daily_usage SET day = date('now', 'start of month', '-1 day')")
    assert client.usage(days=1).days == []
    assert member.run(own, "three").usage.total_tokens
    assert client.update_token("ada", period=None).model_tokens == 2 * spent
