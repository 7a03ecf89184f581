"""Reports the images that did not reach the model, and keeps a rejected one from failing later turns."""

import asyncio
import contextlib
import re
from pathlib import Path

from msgspec.structs import replace

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.rollout_images import list_omissions, remove_images
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.runners.codex.supervisor import Supervisor

_ABOUT_AN_IMAGE = re.compile(
    r"invalid image|image_url|input_image|image (data|input)|support.{0,30} image|images? (is|are) not", re.I
)
_REMOVED = (
    "The image has been taken out of the conversation, so the session can go on. Send another, or none."
)


async def report_omitted_images(connection: CodexConnection, rollouts: Path) -> None:
    """Say which of the running turn's images Codex withheld. It tells only the model."""
    turn = connection.writer.turn
    reasons = await asyncio.to_thread(list_omissions, rollouts, turn.started_at)
    if (model := _find_model(connection)) and not await _takes_images(connection, model):
        reasons.append(f"because {model} takes no images")
    await connection.record(
        *(
            d.notice("input_omitted", f"An image did not reach the model, {reason}.", turn_id=turn.id)
            for reason in reasons
        )
    )


async def remove_rejected_images(supervisor: Supervisor, rollouts: Path, outcome: Outcome) -> Outcome:
    """If the provider rejected an image, remove it: Codex would send it again with every later turn."""
    error = outcome.error
    if not (error and error.code == "provider_rejected" and _ABOUT_AN_IMAGE.search(error.detail)):
        return outcome
    await supervisor.stop("The provider rejected an image.")
    # If this turn added none, an earlier one is at fault, as after a change of model.
    for since in (supervisor.writer.turn.started_at, 0):
        if await asyncio.to_thread(remove_images, rollouts, since):
            return Outcome(outcome.status, replace(error, hint=_REMOVED))
    return outcome


def _find_model(connection: CodexConnection) -> str | None:
    return connection.launch.thread["model"] if connection.launch else connection.writer.options.model


async def _takes_images(connection: CodexConnection, model: str) -> bool:
    """Return False only if Codex's catalogue says so. Codex sends images to a model that it does not know."""
    # The turn has its outcome, which no fault of Codex's may change now.
    with contextlib.suppress(TurnkeeperError):
        for entry in (await connection.call("model/list", includeHidden=True))["data"]:
            if entry["model"] == model:
                return "image" in entry.get("inputModalities", ["image"])
    return True
