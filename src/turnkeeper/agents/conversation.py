"""Where an agent's own record of its conversation is kept."""

from pathlib import Path

from turnkeeper.codex.rollouts import CONVERSATION
from turnkeeper.settings import Settings


def conversation_folder(settings: Settings, session_id: str) -> Path:
    """Return the folder that the agent writes through a link in its home.

    Commands can write there too, so whoever reads it must follow no link.
    """
    return settings.rollouts(session_id) / CONVERSATION
