"""What has been spent, and how much of each usage window is left."""

from typing import Annotated

from fastapi import Query

from turnkeeper.api.usage import UsageReport
from turnkeeper.server.context import Limit, Rt, TheCaller
from turnkeeper.server.routing import Router
from turnkeeper.store.usage import build_report

router = Router()


@router.route("GET", "/usage", members=True)
async def get_usage(
    rt: Rt,
    caller: TheCaller,
    days: Annotated[int, Query(ge=1, le=3660, description="Days in UTC, up to today")] = 30,
    limit: Limit = 50,
) -> UsageReport:
    """Get the usage windows, and model tokens by day, session and token. A member gets only its own.

    Removed sessions count. `limit` is the most sessions to list.
    """
    return await build_report(rt.database, caller.owner, days=days, limit=limit)
