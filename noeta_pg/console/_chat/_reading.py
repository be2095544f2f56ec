"""Reads a conversation from its end, as far back as is needed, and then follows it."""

import contextlib
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, replace
from typing import Any

import anyio
import psycopg

from noeta_pg.client._arguments import jsonb
from noeta_pg.client._plan import Plan, Query, Row
from noeta_pg.console._chat._turns import Message, Request, Step, Turn, add_entry
from noeta_pg.console._store import Store
from noeta_pg.errors import NoSuchTask

#: A front end's id for a message is kept in its dedupe key, after this and a version.
KEY = "chat-message"
REPLACED = "This part of the conversation has been changed from elsewhere. Load it again."
_LOOK_BACK = (30, 300, None)

# The transcript hides a rewind from a reader who comes later, and does not say which entry is the task's input.
# `offset 0` keeps the planner from reading the whole log. `between` keeps its estimate below the cost of compiling.
_ENTRIES = f"""
select t.seq, t.role, t.text, t.data, said.inbox_seq,
  coalesce(
    (
      select substring(i.dedupe_key from '^{KEY}:[0-9]+:(.*)') from noeta.inbox i
      where i.task_id = %(task_id)s and i.seq = said.inbox_seq
    ),
    'noeta-message-' || said.inbox_seq, 'noeta-entry-' || t.seq
  ) as id,
  t.role = 'user' and exists (
    select from noeta.events e
    where e.task_id = %(task_id)s and e.seq > t.previous and e.seq < t.seq and e.type = 'TaskRewound'
  ) as follows_rewind,
  case when t.seq is null then (select status from noeta.tasks where task_id = %(task_id)s) end as status,
  case when t.seq is null then (
    select jsonb_object_agg(i.seq, substring(i.dedupe_key from '^{KEY}:[0-9]+:(.*)')) from noeta.inbox i
    where i.task_id = %(task_id)s
      and i.seq = any(array(select (q -> 'inbox_seq')::bigint from jsonb_array_elements(t.data -> 'queued') q))
  ) end as queued_ids
from (
  select *, lag(seq, 1, coalesce(nullif(%(after)s::bigint, 0), seq)) over (order by ordinality) as previous
  from noeta.transcript(%(task_id)s, %(after)s::bigint, %(options)s::jsonb) with ordinality
  where ordinality between 1 and 2147483647
) t
left join lateral (
  select (e.data -> 'inbox_seq')::numeric::bigint as inbox_seq from noeta.events e
  where t.role = 'user' and e.task_id = %(task_id)s and e.seq = t.seq
    and (t.data ? 'inbox_seq' or e.data -> 'inbox_seq' = '0')
  offset 0
) said on true
order by t.ordinality
"""


class Chat:
    """The last turns of a conversation, or all of them, and what is pending."""

    def __init__(self, task_id: str) -> None:
        self.task_id = task_id
        self.queued: list[Message] = []
        self._turns: list[Turn] = []
        self._seq = 0
        self._live: Row = {}

    def read(self, enough: Callable[["Chat"], object] | None = None) -> Plan["Chat"]:
        """Read it afresh: all of it, or until there is `enough`."""
        for size in _LOOK_BACK if enough else [None]:
            *entries, live = yield self._query(0, size)
            whole = size is None or len(entries) < size
            self._turns, self._seq = [], 0
            self._take(entries if whole else _from_a_turns_start(entries), live)
            if whole or (self._turns and enough and enough(self)):
                break
        return self

    def read_on(self) -> Plan["Chat"]:
        *entries, live = yield self._query(self._seq, None)
        if entries and entries[0]["role"] == "rewind":
            return (yield from self.read())
        self._take(entries, live)
        return self

    @property
    def turns(self) -> list[Turn]:
        return [*self._turns[:-1], self._with_pending(self._turns[-1])] if self._turns else []

    @property
    def pending(self) -> dict[str, Any]:
        data: dict[str, Any] = self._live["data"]
        return data

    @property
    def has_ended(self) -> bool:
        return bool(self._live["status"] == "ended")

    @property
    def is_asking(self) -> bool:
        return any(turn.outcome == "waiting" for turn in self.turns[-1:])

    @property
    def requests(self) -> list[Request]:
        return [self._request(row) for row in self.pending["requests"]]

    def message(self, id: str) -> Message | None:
        said = (message for turn in reversed(self._turns) for message in turn.said())
        return next((message for message in (*self.queued, *said) if message.id == id), None)

    def turn_of(self, message: Message) -> Turn | None:
        def has_it(turn: Turn) -> bool:
            return any((each.id, each.inbox_seq) == (message.id, message.inbox_seq) for each in turn.said())

        return next(filter(has_it, reversed(self.turns)), None)

    def find(self, target: Message | Turn) -> Turn | None:
        if isinstance(target, Message):
            return self.turn_of(target)
        return next((turn for turn in reversed(self.turns) if turn.id == target.id), None)

    def is_queued(self, target: Message | Turn) -> bool:
        return isinstance(target, Message) and any(each.inbox_seq == target.inbox_seq for each in self.queued)

    def has(self, target: Message | Turn) -> bool:
        return self.is_queued(target) or self.find(target) is not None

    def current(self) -> Message | Turn | None:
        """The turn that is open, or else the message whose turn is next, or else the last turn."""
        last = self.turns[-1] if self._turns else None
        if (last is None or last.outcome not in (None, "waiting", "stopped")) and self.pending["busy"]:
            return next((each for each in self.queued if each.inbox_seq == self.pending["turn"]), last)
        return last

    def _query(self, after_seq: int, last: int | None) -> Query:
        options = jsonb("the options", {"pending": True} | ({"last": last} if last else {}))
        return Query(_ENTRIES, {"task_id": self.task_id, "after": after_seq, "options": options})

    def _take(self, entries: list[Row], live: Row) -> None:
        for entry in entries:
            add_entry(self._turns, entry)
            self._seq = entry["seq"]
        self._live, self.queued = live, []
        for each in self.pending["queued"]:
            seq = each["inbox_seq"]
            id = (live["queued_ids"] or {}).get(str(seq)) or f"noeta-message-{seq}"
            self.queued.append(Message(id, each["text"] or "", each.get("attachments", []), each["origin"], seq, None))

    def _with_pending(self, turn: Turn) -> Turn:
        text, thinking = self._live["text"], self.pending["thinking"]
        # A task that has been woken, as by a stop, may be about to withdraw its requests.
        requests = self.requests if self._live["status"] == "waiting" else []
        if turn.outcome:
            return replace(turn, requests=requests)
        if self.pending["stopped"]:
            error = f"This conversation has stopped, and needs a person: {self.pending['stopped']}."
            return replace(turn, outcome="stopped", error=error)
        if requests:
            return replace(turn, outcome="waiting", requests=requests)
        if (text or thinking) and not turn.open_calls:  # What a tool streams is no reply.
            return replace(turn, steps=[*turn.steps, Step(None, text, thinking)])
        if not self.pending["busy"]:
            return replace(turn, outcome="interrupted" if turn.messages else "answered")
        return turn

    def _request(self, row: dict[str, Any]) -> Request:
        task_id, request_id = row["task_id"], row["request_id"]
        detail = row["detail"] if isinstance(row["detail"], dict) else {"prompt": row["detail"]}
        if task_id != self.task_id:
            return Request(f"{task_id}/{request_id}", task_id, request_id, row["kind"], detail, row["until"], None)
        call_id = detail.get("call_id", request_id.partition(".")[0])
        calls = self._turns[-1].open_calls if self._turns else []
        call = next((call for call in calls if call.call_id == call_id), None)
        # An agent that is a tool asks under the id of the call that started it. That is not the call to approve.
        if call and row["kind"] == "approval" and not f".{detail.get('tool', call.name)}".endswith(f".{call.name}"):
            call = None
        return Request(request_id, task_id, request_id, row["kind"], detail, row["until"], call)


def _from_a_turns_start(entries: list[Row]) -> list[Row]:
    starts = (n for n in range(1, len(entries)) if (entries[n - 1]["role"], entries[n]["role"]) == ("turn_end", "user"))
    return entries[next(starts, len(entries)) :]


@dataclass(frozen=True)
class Update:
    """A conversation at one moment, for a reader who follows one turn of it."""

    chat: Chat | None
    #: None until it begins.
    turn: Turn | None
    #: Why it can be followed no further.
    problem: str | None = None
    #: There is no turn to follow.
    is_idle: bool = False


async def follow(
    store: Store, chat: Chat | None, target: Message | Turn | None, closing: anyio.Event
) -> AsyncGenerator[Update, None]:
    """Yield a turn whenever it may have changed, until it ends or needs a person."""
    if chat is None or target is None:
        yield Update(chat, None, is_idle=True)
        return
    async with contextlib.aclosing(store.changes(chat.task_id, also=closing)) as changes:
        async for _ in changes:
            if closing.is_set():  # Both clients take a stream that merely ends for a whole reply.
                yield Update(None, None, "The server is shutting down. The turn goes on, so resume its stream.")
                return
            try:
                update = _update(await store.read(chat.read_on()), target)
            except psycopg.OperationalError:
                continue
            except NoSuchTask:
                update = Update(None, None, "This conversation has been deleted.")
            yield update
            if update.problem or (update.turn and update.turn.outcome):
                return


def _update(chat: Chat, target: Message | Turn) -> Update:
    if turn := chat.find(target):
        return Update(chat, turn)
    if chat.has_ended:
        return Update(chat, None, "This conversation has ended.")
    if not chat.is_queued(target):
        return Update(chat, None, REPLACED)
    if chat.pending["stopped"] or chat.is_asking:
        return Update(chat, None, "The message is queued, behind a turn that is waiting for a person.")
    return Update(chat, None)
