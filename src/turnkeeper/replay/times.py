"""The times that records carry."""

from datetime import UTC, datetime

# No record of Codex's is from before 2001 or after 2286, so the size of a number tells its unit.
_EARLIEST, _LATEST = 1e9, 1e10


def seconds(given: object) -> float | None:
    """Seconds since 1970. None for what is no time, or has no zone, or counts from another start."""
    if isinstance(given, str):
        try:
            moment = datetime.fromisoformat(given)
            given = moment.astimezone(UTC).timestamp() if moment.tzinfo else None
        except (ValueError, OverflowError):
            return None
    if not isinstance(given, int | float):
        return None
    if _EARLIEST <= given < _LATEST:
        return given
    return given / 1000 if _EARLIEST * 1000 <= given < _LATEST * 1000 else None
