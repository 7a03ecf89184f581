"""Support reports."""

from turnkeeper.api.admin import Report
from turnkeeper.doctor.report import draft_report
from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router

router = Router()


@router.route("GET", "/sessions/{session}/report", members=True)
async def get_report(rt: Rt, stored: TheSession, private: bool = False) -> Report:
    """Draft a support report with no prompts, source, paths, account or secrets. `private` adds ids."""
    return await draft_report(
        rt.settings, rt.journal, stored, await rt.secret_store.options(stored), private=private
    )
