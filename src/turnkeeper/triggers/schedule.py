"""When a cron expression is due. It has no I/O."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from turnkeeper.sessions.validation import invalid

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def find_next_time(cron: str, timezone: str, after: float) -> float:
    """Return the first due time after `after`.

    As in Debian's cron, a fixed time of day runs once on a day when the clocks skip or repeat it.
    """
    expression = _ALIASES.get(cron, cron)
    start = datetime.fromtimestamp(after - 60, _load_zone(timezone))
    try:
        seconds = sorted(CronSim(expression, start).seconds)
    except CronSimError as error:
        raise invalid(f"{cron!r} is not a cron expression, such as '0 3 * * MON-FRI': {error}.") from error
    # The library follows that rule only for five fields, so the seconds are added here.
    for minute in CronSim(" ".join(expression.split()[-5:]), start):
        for second in seconds:
            # In a repeated hour, the library's next time can be one of the first round.
            if (due := minute.timestamp() + second) > after:
                return due
    raise invalid(f"The cron expression {cron!r} is never due.")


def _load_zone(timezone: str) -> ZoneInfo:
    try:
        return ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise invalid(f"{timezone!r} is not a time zone, such as Europe/Paris or UTC.") from error
