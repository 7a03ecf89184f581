"""Runs a `repository` session's set-up command, once for each copy of its clone."""

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.journal import decisions as d
from turnkeeper.runtime.clone_store import SETUP_KEY, Clone
from turnkeeper.runtime.commands import run_sandboxed
from turnkeeper.runtime.setup import may_add_network_in_clone, plan_setup, require_set_up
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings
from turnkeeper.workspace.executor import finish_in_thread


async def set_up_clone(writer: SessionWriter, settings: Settings) -> None:
    """Call it before a turn. If the first set-up fails, so does the turn, and the next tries again."""
    source = writer.session.source
    if source is None:
        return
    mark = Clone.of(settings, writer.id, source).setup_mark
    if mark.exists() or not (command := await writer.unseal(SETUP_KEY, "")):
        return
    # A copy that was rebuilt has the agent's code, which must not get the network through the set-up.
    is_rebuilt = writer.state.thread_id is not None
    add_network = not is_rebuilt and may_add_network_in_clone(writer.options)
    await writer.record(d.notice("setup", "Running the set-up command.", turn_id=writer.turn.id))
    launch = await finish_in_thread(
        lambda: plan_setup(settings, writer.id, writer.workspace, writer.options, add_network=add_network)
    )
    done = await run_sandboxed(settings, launch, command, settings.setup_timeout)
    try:
        require_set_up(settings, done, writer.redactor, hint="The next turn runs it again.")
    except TurnkeeperError as error:
        if not is_rebuilt:
            raise
        detail = error.problem.detail
        await writer.record(d.notice(error.code, detail, turn_id=writer.turn.id, tell=detail))
    mark.touch()
