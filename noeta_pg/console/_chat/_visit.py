"""Who may reach which conversation."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import Depends, HTTPException, Request

from noeta_pg import _json
from noeta_pg.client import _reads, _verbs
from noeta_pg.client._arguments import text
from noeta_pg.client._plan import Plan, Query
from noeta_pg.console._context import Console, Context, UserOf, settled
from noeta_pg.errors import InvalidArgument

OptionsOf = Callable[[Request, str], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]

#: The label that says whose a conversation is.
_OWNER = "user"
_TASK = f"select kind, labels -> '{_OWNER}' as owner from noeta.tasks where task_id = %s"


@dataclass(frozen=True)
class Policy:
    """The rules for end users. The console has none, since its users may reach every task."""

    kinds: frozenset[str]
    user: UserOf
    options: OptionsOf | None


@dataclass(frozen=True)
class Visitor:
    console: Context
    request: Request
    kind: str
    user: str | None
    policy: Policy | None


@dataclass(frozen=True)
class Visit(Visitor):
    """One request, to one conversation."""

    task_id: str

    @classmethod
    def of(cls, visitor: Visitor, task_id: str) -> "Visit":
        if not task_id or _json.clean(task_id) != task_id or task_id in (".", ".."):
            raise InvalidArgument(f"{task_id!r:.80} cannot be the id of a conversation")
        return cls(**vars(visitor), task_id=task_id)

    def admit(self) -> Plan[None]:
        """Another user's conversation is as one that does not exist."""
        rows = yield Query(_TASK, [self.task_id])
        if not rows or (self.policy and rows[0]["owner"] != self.user):
            raise _reads.no_such_task(self.task_id)
        if rows[0]["kind"] != self.kind:
            raise HTTPException(409, "That id belongs to a task of another kind.")

    def exists(self) -> Plan[bool]:
        return bool((yield Query(_TASK, [self.task_id])))

    async def options(self) -> dict[str, Any]:
        """Return what a new conversation is started with. The application is asked only if this one is new."""
        if self.policy is None or await self.console.store.read(self.exists()):
            return {}
        options = dict(await settled(self.policy.options(self.request, self.kind))) if self.policy.options else {}
        if "unique_key" in options:
            raise InvalidArgument("a conversation is started under its own id, so it cannot have a unique_key")
        return options | {"labels": {**(options.get("labels") or {}), _OWNER: self.user}}

    def start(self, options: dict[str, Any]) -> Plan[None]:
        if (options or self.policy is None) and not (yield from self.exists()):
            others = {name: value for name, value in options.items() if name != "queue"}
            yield from _verbs.start(self.kind, None, self.task_id, options.get("queue", "default"), others)

    @property
    def path(self) -> str:
        root = quote(self.request.scope.get("root_path", ""))
        return f"{root}/api/chat/{quote(self.kind, safe='')}/{quote(self.task_id, safe='')}"


async def _visitor(console: Console, request: Request, kind: str) -> Visitor:
    policy: Policy | None = getattr(request.app.state, "policy", None)
    kind = text("kind", unquote(kind)) or ""
    if policy is None:
        return Visitor(console, request, kind, await console.user_of(request), None)
    if kind not in policy.kinds:
        raise HTTPException(404, "There is no such kind of conversation.")
    return Visitor(console, request, kind, request.state.noeta_user, policy)


async def require_user(request: Request) -> None:
    """It comes before the tenant, which an application may well find from the user."""
    user = await settled(request.app.state.policy.user(request))
    if user is None or user == "":
        raise HTTPException(401, "Sign in first.")
    if not isinstance(user, str) or _json.clean(user) != user:  # Two names must never become one.
        raise TypeError(f"user(request) must return text that Postgres can store, or None, not {user!r:.80}")
    request.state.noeta_user = user


Visiting = Annotated[Visitor, Depends(_visitor)]
