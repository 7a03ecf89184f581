"""Trust in a project's `turnkeeper.toml`."""

from turnkeeper.api.projects import ProjectTrust, Trust
from turnkeeper.server.context import Rt
from turnkeeper.server.routing import Router
from turnkeeper.sessions.projects import set_trust
from turnkeeper.workspace.executor import in_thread

router = Router()


@router.route("POST", "/trust")
async def trust_project(rt: Rt, body: Trust) -> ProjectTrust:
    """Let all of a repository's committed `turnkeeper.toml` apply, for as long as it has this content."""
    return await in_thread(set_trust, rt.settings, body)
