"""The console's inbox, its search, and its list of sign-ins."""

import json
import time

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text, text

from turnkeeper.store.search import fold_names, fold_prompt

revision = "0008"
down_revision = "0007"

_SESSIONS = text(
    "SELECT sessions.id, name, owner, workspace, source, state, state_name, "
    "(SELECT turn FROM turns WHERE session_id = sessions.id ORDER BY number DESC LIMIT 1) AS turn "
    "FROM sessions"
)
_FILL = text(
    "UPDATE sessions SET needs_person = :needs, search_names = :names, search_prompt = :prompt WHERE id = :id"
)


def upgrade() -> None:
    op.add_column("sessions", Column("needs_person", BigInteger, nullable=False, server_default="0"))
    op.add_column("sessions", Column("search_names", Text, nullable=False, server_default=""))
    op.add_column("sessions", Column("search_prompt", Text, nullable=False, server_default=""))
    op.create_index("sessions_in_inbox", "sessions", ["needs_person", "updated_at"])
    _fill_sessions()

    op.add_column("tasks", Column("needs_review", BigInteger, nullable=False, server_default="0"))
    op.create_index("tasks_in_inbox", "tasks", ["needs_review", "id"])
    op.execute(
        "UPDATE tasks SET needs_review = 1 WHERE status IN ('passed', 'unchecked', 'unchanged', 'failed')"
    )

    op.add_column("sign_ins", Column("signed_in_at", Double))
    op.add_column("sign_ins", Column("user_agent", Text))
    # A secret lasts 30 days, and a code ten minutes.
    traded = text("UPDATE sign_ins SET signed_in_at = expires_at - 30 * 86400 WHERE expires_at > :now + 600")
    op.execute(traded.bindparams(now=time.time()))


def _fill_sessions() -> None:
    connection = op.get_bind()
    filled = []
    for row in connection.execute(_SESSIONS):
        has_held = any(turn.get("held") for turn in json.loads(row.state).get("queue", ()))
        place = json.loads(row.source)["repository"] if row.source else row.workspace
        filled.append(
            {
                "id": row.id,
                "needs": int(row.state_name == "waiting" or has_held),
                "names": fold_names(row.name, row.id, row.owner, place),
                "prompt": fold_prompt(json.loads(row.turn)["input"]) if row.turn else "",
            }
        )
    if filled:
        connection.execute(_FILL, filled)
