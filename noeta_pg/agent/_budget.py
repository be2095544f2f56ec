"""Limits on what a tree of tasks, or a tenant, may spend on models."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from pydantic_ai.models import Model

from noeta_pg.agent import _prices
from noeta_pg.agent._deps import resolved
from noeta_pg.agent._next import TurnFailed
from noeta_pg.agent._plugin import Plugin
from noeta_pg.agent._state import Json, State
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._context import PluginContext

Limit = float | Decimal | Callable[["PluginContext"], Any] | None

_SPENT = "select noeta.spent(%s, %s, date_trunc(%s, noeta._now(), 'UTC')) as spent"
_CHARACTERS_A_TOKEN = 5
_WHOSE = {"tree": "This conversation", "tenant": "Your account"}
_WHEN = {None: "", "day": " for today", "week": " for this week", "month": " for this month"}


class Budget(Plugin):
    """Ends a turn, with the code `budget_exceeded`, instead of calling the model once `tokens` or `cost` is spent.

    `scope` is the task's whole tree, or all of its tenant's tasks. `per` is a calendar period in UTC, and by default
    there is none. `cost` is in US dollars. A limit may be a function of `ctx`, which returns None for no limit.
    Subagents that are `Agent`s are held to it too, whatever plugins they have. `message` is what the user is told.
    A call whose request alone would use up `tokens` is not made either.
    """

    def __init__(
        self,
        *,
        tokens: Limit = None,
        cost: Limit = None,
        scope: Literal["tree", "tenant"] = "tree",
        per: Literal["day", "week", "month"] | None = None,
        message: str | None = None,
    ) -> None:
        if scope not in _WHOSE:
            raise ValueError(f"a budget's scope is tree or tenant, not {scope!r}")
        if per not in _WHEN:
            raise ValueError(f"a budget is per day, week or month, not {per!r}")
        if tokens is None and cost is None:
            raise ValueError("a budget needs tokens or cost")
        self._limits = {"tokens": tokens, "cost": cost}
        for name, limit in self._limits.items():
            if not callable(limit):
                _checked(name, limit)
        self._scope, self._per = scope, per
        self._message = message or f"{_WHOSE[scope]} has reached its usage limit{_WHEN[per]}."

    @property
    def name(self) -> str:
        limited = [name for name, limit in self._limits.items() if limit is not None]
        return "/".join(["Budget", self._scope, self._per or "all", *limited])

    async def _as_data(self, ctx: "PluginContext") -> Json:
        limits = {name: _checked(name, await resolved(limit, ctx)) for name, limit in self._limits.items()}
        return {**limits, "scope": self._scope, "per": self._per, "message": self._message}


async def budgets_of(plugins: Iterable[Plugin], state: State, ctx: "PluginContext") -> list[Json]:
    """Return the task's own, and those that its parent has handed down."""
    own = [await plugin._as_data(ctx) for plugin in plugins if isinstance(plugin, Budget)]
    return own + [budget for budget in state.budgets if budget not in own]


async def require_room(budgets: list[Json], claim: Claim, tokens: int = 0) -> None:
    """`tokens` is what the call that is about to be made will use at least."""
    needed = {"tokens": tokens, "cost": 0}
    for budget in _that_apply(budgets, claim):
        whose = (claim.root_id, None) if budget["scope"] == "tree" else (None, claim.tenant)
        [row] = await claim._read(_SPENT, [*whose, budget["per"]])
        if any(budget[name] is not None and row["spent"][name] + needed[name] >= budget[name] for name in needed):
            raise TurnFailed("budget_exceeded", budget["message"])


def least_tokens(instructions: str, messages: list[Json]) -> int:
    """A low estimate of a request: its words, without tools' definitions, thinking or files."""
    texts = [instructions, *(message.get("text") or message.get("content") or "" for message in messages)]
    parts = (part for message in messages for part in message.get("parts", ()) if part["type"] != "thinking")
    texts += (part.get("text") or part.get("arguments") or "" for part in parts)
    return sum(map(len, texts)) // _CHARACTERS_A_TOKEN


def require_price(budgets: list[Json], claim: Claim, model: Model) -> None:
    """The calls of a model with no price would never count."""
    if any(budget["cost"] is not None for budget in _that_apply(budgets, claim)) and not _prices.is_known(model):
        text = f"a Budget of money cannot hold {model.model_id}, which has no known price: limit its tokens instead"
        raise TurnFailed("plugin_error", text)


def _that_apply(budgets: list[Json], claim: Claim) -> list[Json]:
    return [budget for budget in budgets if budget["scope"] == "tree" or claim.tenant is not None]


def _checked(name: str, limit: Any) -> float | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, int | float | Decimal) or not 0 <= float(limit) < float("inf"):
        raise ValueError(f"a budget's {name} must be a number, 0 or more, not {limit!r}")
    return float(limit)
