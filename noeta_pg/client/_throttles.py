"""The plans for limits that all callers share."""

from datetime import datetime, timedelta

from noeta_pg._durations import checked, duration
from noeta_pg.client._arguments import flag, text
from noeta_pg.client._plan import Plan, Query
from noeta_pg.client._verbs import value_of
from noeta_pg.errors import InvalidArgument

_THROTTLE = "select noeta.throttle(%s, %s::numeric, %s, %s::numeric, %s) as value"
_PAUSE = "select noeta.pause_throttle(%s, coalesce(%s::timestamptz, noeta._now() + %s::interval))"


def throttle(
    key: str, rate: float, per: float | timedelta = 1, cost: float = 1, *, waited: bool = False
) -> Plan[datetime]:
    """Reserve a turn under a limit of `rate`, in `cost`, in any span of `per`, and return when it comes."""
    return value_of(Query(_THROTTLE, [*limit(key, rate, per, cost), flag("waited", waited)], prepare=True))


def pause_throttle(key: str, until: datetime | float | timedelta | None) -> Plan[None]:
    """Give no turn under this key until a moment, or for a length of time. None ends a pause."""
    when = None if until is None else checked(until)
    moment, length = (when, None) if isinstance(when, datetime) else (None, when)
    yield Query(_PAUSE, [text("key", key), moment, length])


def limit(key: str, rate: float, per: float | timedelta, cost: float) -> tuple[str | None, str, timedelta, str]:
    """The first arguments of `noeta.throttle`."""
    for name, value in {"rate": rate, "cost": cost}.items():
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise InvalidArgument(f"a throttle's {name} must be a number, not {value!r}")
    return text("key", key), str(rate), duration(per, "per"), str(cost)
