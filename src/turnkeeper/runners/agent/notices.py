"""Notices that a session gets only once."""

import hashlib
from collections.abc import Iterable

from turnkeeper.journal import decisions as d
from turnkeeper.runners.agent.connection import AgentConnection


async def say_once(connection: AgentConnection, code: str, messages: Iterable[str]) -> None:
    writer = connection.writer
    for message in map(writer.redactor.text, messages):
        key = hashlib.sha256(message.encode(errors="backslashreplace")).hexdigest()[:12]
        if key not in writer.state.said:
            await connection.record(d.notice(code, message, turn_id=writer.state.current_turn_id, once=key))
