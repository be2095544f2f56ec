"""Past times, as people type them."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo

HOW_TO_WRITE = "Write it as 02:00, 2am, 'yesterday 14:30', 90min, '2 days ago', 2027-01-31 or '2027-01-31 02:00+01:00'"

_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], 7 * 86400),
}
_AMOUNT = r"(\d+(?:\.\d+)?) ?([a-z]+),? ?"
_DAY_AND_TIME = re.compile(
    r"(?:(?P<day>today|yesterday|\d{4}[-/]\d\d?[-/]\d\d?)(?:,? |t|$))?"
    r"(?:(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?)? ?(?P<half>[ap]m)?)?"
    r" ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
)


def past_moment(typed: str, now: datetime, local: tzinfo | None = None) -> datetime:
    """Read an age, or a day and a time, which are local unless they name a zone. Raise ValueError for anything else."""
    text = " ".join(typed.removeprefix("\ufeff").lower().split())
    age = text.removesuffix(" ago")
    if re.fullmatch(f"(?:{_AMOUNT})+", age) and all(unit in _UNITS for _, unit in re.findall(_AMOUNT, age)):
        return now - timedelta(seconds=sum(float(n) * _UNITS[unit] for n, unit in re.findall(_AMOUNT, age)))

    found = _DAY_AND_TIME.fullmatch(text)
    if not found or not (found["day"] or found["hour"]):
        raise ValueError(typed)
    hour = int(found["hour"] or 0)
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(typed)
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    zone = found["zone"] and (time.fromisoformat(f"00{found['zone']}").tzinfo if found["zone"][0] in "+-" else UTC)
    day = now.astimezone(zone or local).date()
    if found["day"] not in (None, "today", "yesterday"):
        day = day.replace(*map(int, re.split("[-/]", found["day"])))
    wall = datetime.combine(day, time(hour, int(found["minute"] or 0)), zone or local)
    wall += timedelta(seconds=float(found["second"] or 0))
    if found["day"] == "yesterday" or (not found["day"] and wall.astimezone() > now):
        wall -= timedelta(days=1)
    return wall.astimezone()
