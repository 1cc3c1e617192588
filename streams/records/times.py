"""Times and durations as text."""

import re
from datetime import UTC, datetime

MILLISECONDS = 1e11  # an epoch time from here up is in milliseconds: as seconds it would be the year 5138


MAX_TIME = 1e11 - 1


_EPOCH = datetime(1970, 1, 1)


def seconds(time: str | float) -> float:
    """Read ISO 8601 (UTC where it has no zone), or epoch seconds, milli-, micro- or nanoseconds."""
    if isinstance(time, str):
        if "-" in time or "T" in time:
            moment = datetime.fromisoformat(time)
            return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
        time = float(time)
    return time / epoch_unit(time)


def epoch_unit(time: float) -> float:
    """How many of an epoch time's units make a second."""
    if time < MILLISECONDS * 1e3:
        return 1 if time < MILLISECONDS else 1e3
    return 1e6 if time < MILLISECONDS * 1e6 else 1e9


def iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


def duration(text: str) -> float:
    """Read a duration such as 90s or 14d as seconds."""
    spelled = re.fullmatch(r"(\d+\.?\d*) *(w|d|h|ms|m|s|)", text.strip().lower())
    if not spelled:
        raise ValueError(f"{text!r} is not a duration: write it as 90s, 15m, 24h or 14d")
    return float(spelled[1]) * UNITS[spelled[2] or "s"]


def spell(seconds: float) -> str:
    """Write a duration as the flags read it."""
    unit = next((unit for unit in "dhm" if seconds % UNITS[unit] == 0), "s")
    return f"{seconds / UNITS[unit]:.10g}{unit}"
