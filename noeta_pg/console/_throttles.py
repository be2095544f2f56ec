"""The API's limits that all callers share."""

from datetime import datetime

from fastapi import APIRouter, Depends
from pydantic import BaseModel, Field

from noeta_pg.console._context import Console
from noeta_pg.console._sending import BOUNDED
from noeta_pg.console._shapes import _Body
from noeta_pg.errors import AccessDenied, InvalidArgument


async def _unconfined(console: Console) -> None:
    """The kernel refuses only a bound role. Here too the caller may be a customer, who could pause everyone's key."""
    if console.tenant is not None:
        raise AccessDenied("throttles are shared by all tenants, so a request that is confined to one cannot use them")


router = APIRouter(dependencies=[*BOUNDED, Depends(_unconfined)])


class Throttle(_Body):
    key: str
    rate: float
    per: float = Field(1, description="In seconds.")
    cost: float = 1
    waited: bool = False


class PauseThrottle(_Body):
    key: str
    until: float | str | None = Field(description="Seconds from now, or ISO 8601 with an offset. Null ends a pause.")


class Throttled(BaseModel):
    turn_at: datetime = Field(description="If it is over 100 ms away, call again then, with `waited`.")


@router.post("/throttle")
async def throttle(console: Console, body: Throttle) -> Throttled:
    """Reserve a turn under a shared limit. The reply does not wait for it."""
    return Throttled(turn_at=await console.sender.throttle(**dict(body)))


@router.post("/pause_throttle")
async def pause_throttle(console: Console, body: PauseThrottle) -> dict[str, None]:
    """Give no turn under this key for a while, as after a 429."""
    try:
        until = datetime.fromisoformat(body.until) if isinstance(body.until, str) else body.until
    except ValueError:
        raise InvalidArgument(f"until must be a number of seconds or ISO 8601, not {body.until!r:.80}") from None
    await console.sender.pause_throttle(body.key, until)
    return {}
