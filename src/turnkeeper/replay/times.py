"""The times that records carry."""

from datetime import datetime

# No record of Codex's is from before 2001 or after 2286, so the size of a number tells its unit.
_EARLIEST = 1e9
_LATEST = 1e10
_EARLIEST_MS = 1e12
_LATEST_MS = 1e13


def parse_time(given: object) -> float | None:
    """Return seconds since 1970. None for what is no time, or has no zone, or counts from another start."""
    if isinstance(given, str):
        try:
            moment = datetime.fromisoformat(given)
            given = moment.timestamp() if moment.tzinfo else None
        except (ValueError, OverflowError):
            return None
    if not isinstance(given, (float, int)):
        return None
    if _EARLIEST_MS <= given < _LATEST_MS:
        return given / 1000
    return given if _EARLIEST <= given < _LATEST else None
