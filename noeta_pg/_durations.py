"""Lengths of time and deadlines, as users give them."""

import math
from datetime import UTC, datetime, timedelta

from noeta_pg.errors import InvalidArgument

#: A length of time, in seconds or as a timedelta, or a moment, as an aware datetime.
When = float | timedelta | datetime


def duration(value: float | timedelta, what: str = "a length of time") -> timedelta:
    if isinstance(value, timedelta):
        return value
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise InvalidArgument(f"{what} must be seconds or a timedelta, not {value!r}")
    try:
        return timedelta(seconds=value)
    except OverflowError:
        raise InvalidArgument(f"{what} of {value} seconds is too far away") from None


def checked(when: When) -> timedelta | datetime:
    if not isinstance(when, datetime):
        return duration(when)
    if when.utcoffset() is None:
        raise InvalidArgument(f"{when} has no time zone, so it could mean different moments on different workers")
    return when


def deadline(when: When, now: datetime) -> datetime:
    try:
        moment = checked(when)
        return (now + moment if isinstance(moment, timedelta) else moment).astimezone(UTC)
    except OverflowError:
        raise InvalidArgument(f"{when} is too far away") from None
