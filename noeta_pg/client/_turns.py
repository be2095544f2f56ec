"""How `watch_turn` finds one turn in a conversation, and follows it."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from noeta_pg.client._arguments import count, jsonb
from noeta_pg.client._following import PAGE, Follower
from noeta_pg.client._listener import Listener
from noeta_pg.client._plan import Plan, Query, Row
from noeta_pg.client._records import TurnEvent
from noeta_pg.client._telling import Teller
from noeta_pg.errors import InvalidArgument

_LOOK_BACK = 20
#: `transcript` lists no more queued messages than this.
_MOST_QUEUED = 100
_SPOKEN = ("user", "assistant")
_ENDS = ("turn_end", "task_end")

_OUTLINE = """
select seq, role, data -> 'inbox_seq' as name, data ? 'imported' as imported, data ->> 'outcome' as outcome,
  case when seq is null then data end as data
from noeta.transcript(%(task_id)s, 0, %(options)s::jsonb)
"""
# A turn that a rewind cut has no `turn_end`, and the transcript hides the rewind from a reader who comes later.
_ENTRIES = """
select t.seq, t.role, t.text, t.data, t.data -> 'inbox_seq' as name, exists (
  select from noeta.events e
  where e.task_id = %(task_id)s and e.seq > t.previous and e.seq < t.seq and e.type = 'TaskRewound'
) as follows_rewind
from (
  select *, lag(seq, 1, %(after)s::bigint) over (order by ordinality) as previous
  from noeta.transcript(%(task_id)s, %(after)s::bigint, %(options)s::jsonb) with ordinality
) t
order by t.ordinality
"""
_IS_MESSAGE = """
select from noeta.inbox where task_id = %(task_id)s and seq = %(name)s and item ->> 'type' in ('Say', 'TimerFired')
union all select from noeta.tasks where task_id = %(task_id)s and %(name)s = 0 and input <> 'null'
"""


class TurnFollower(Follower):
    """Run `read_turn` until `done`. It looks back from the end as far as the turn, and then reads on from there."""

    #: The seq that has been read up to, or None until the turn has been looked for.
    _cursor: int | None

    def __init__(
        self,
        task_id: str,
        listener: Listener,
        wake: Callable[[], None],
        timeout: float | timedelta | None,
        turn: int | None,
        after_seq: int,
    ) -> None:
        super().__init__(task_id, listener, wake, timeout)
        self._awaited = "ended its turn"
        self._teller = Teller(count("after_seq", after_seq))
        #: The turn is the one with the message of this inbox seq or, if that is None, with the entry of this seq.
        self._name = None if turn is None else count("turn", turn)
        self._anchor: int | None = None
        self._start_over()

    def read_turn(self) -> Plan[list[TurnEvent]]:
        yield from self._stay_watching()
        rewinds = []
        if self._cursor is None:
            if self._teller.seq:
                rewinds = [row for row in (yield self._entries(self._teller.seq, 1)) if row["role"] == "rewind"]
            self._cursor = yield from self._seq_before_turn()
        if not rewinds:
            *rows, live = yield self._entries(self._cursor, PAGE)
            rewinds = [row for row in rows if row["role"] == "rewind"]
        if rewinds:
            self._start_over()
            self._has_read(behind=True)
            return list(self._teller.rewind(min(row["data"]["before_seq"] for row in rewinds)))
        behind = len(rows) >= PAGE
        events = list(self._take(rows, behind))
        if not (self.done or behind):
            events += self._take_pending(live["text"], live["data"])
        self._has_read(behind)
        return events

    def _start_over(self) -> None:
        self._cursor = None
        #: Entries of the turn that is being read, while it is not known to be the one that is wanted.
        self._held: list[Row] = []
        self._inside = False
        self._cut = False

    def _entries(self, after_seq: int, limit: int) -> Query:
        options = jsonb("the options", {"limit": limit, "pending": True})
        return Query(_ENTRIES, {"task_id": self.task_id, "after": after_seq, "options": options})

    def _outline(self, **options: Any) -> Query:
        return Query(_OUTLINE, {"task_id": self.task_id, "options": jsonb("the options", options)})

    def _seq_before_turn(self) -> Plan[int]:
        """Return the seq at which the turn before it ended or, if it is still queued, at which the last one did."""
        *rows, live = yield self._outline(last=_LOOK_BACK, pending=True)
        if self._name is None and self._anchor is None:
            self._name = _current(rows, live["data"])
        elif self._name is not None and not (yield Query(_IS_MESSAGE, {"task_id": self.task_id, "name": self._name})):
            raise InvalidArgument(f"task {self.task_id}: it has no turn {self._name}. Give the seq that `say` returned")
        # The input's turn is the first after any history, since a workflow need not add its input as a message.
        self._inside = self._name == 0
        passed, retried, size = not self._inside and self._is_queued(live["data"]), False, _LOOK_BACK
        while True:
            for row in reversed(rows):
                if row["role"] in _SPOKEN and self._name is None and self._anchor is None:
                    self._anchor = row["seq"]
                retried &= row["outcome"] != "answered"
                if row["role"] == "turn_end" and (row["imported"] if self._inside else passed and not retried):
                    return int(row["seq"])
                passed |= self._is_wanted(row)
                retried = row["role"] == "retry" or (retried and row["role"] != "user")
            if len(rows) < size:
                return 0
            size = min(2 * size, PAGE)
            rows = yield self._outline(last=size, before_seq=rows[0]["seq"])

    def _take(self, rows: list[Row], behind: bool) -> Iterator[TurnEvent]:
        for place, row in enumerate(rows):
            role = row["role"]
            if role in _ENDS:
                sequel = next((r["role"] for r in rows[place:] if r["role"] in (*_SPOKEN, "retry")), None)
                if row["data"].get("outcome") == "answered":  # A retry of the task does not open it again.
                    sequel = "user"
                if sequel is None and behind and row["seq"] > rows[0]["seq"]:
                    return  # The next page shows whether it was retried.
                if sequel != "retry" and (self._is_inside() or role == "task_end"):
                    yield from self._end(row["text"], row["data"], row["seq"])
                    return
                if sequel != "retry":
                    self._held = []
            self._cut = role != "retry" and (self._cut or row["follows_rewind"])
            if role == "user" and self._cut:
                if self._inside:
                    yield from self._end_as_forgotten()
                    return
                self._held, self._cut = [], False
            self._cursor = row["seq"]
            self._held.append(row)
            self._inside |= self._is_wanted(row)
            if self._is_inside():
                for held in self._held:
                    yield from self._teller.entry(held["seq"], held["role"], held["text"] or "", held["data"])
                self._held = []

    def _take_pending(self, text: str, pending: dict[str, Any]) -> Iterator[TurnEvent]:
        goes_on = pending["busy"] if self._inside else self._is_inside() or self._is_queued(pending)
        if not goes_on:
            yield from self._end_as_forgotten()
            return
        yield from self._teller.waits(pending)
        self.done = bool(pending["requests"] or pending["stopped"])
        if self.done:
            yield from self._teller.needs(pending)
        elif self._is_inside():
            yield from self._teller.partial(text, pending["thinking"] or "")

    def _end(self, text: str | None, data: dict[str, Any], seq: int = 0) -> Iterator[TurnEvent]:
        self.done = True
        return self._teller.end(seq, text or "", data)

    def _end_as_forgotten(self) -> Iterator[TurnEvent]:
        return self._end(None, {"outcome": "forgotten", "error": None})

    def _is_wanted(self, row: Row) -> bool:
        return bool(row["seq"] == self._anchor if self._name is None else row["name"] == self._name)

    def _is_inside(self) -> bool:
        """Where nothing had been said, whatever comes first is the turn."""
        return self._inside or (self._name is None and self._anchor is None)

    def _is_queued(self, pending: dict[str, Any]) -> bool:
        names = [message["inbox_seq"] for message in pending["queued"]]
        unlisted = len(names) >= _MOST_QUEUED and self._name is not None and self._name > max(names)
        return self._name in names or unlisted


def _current(rows: list[Row], pending: dict[str, Any]) -> int | None:
    """Return the name of the turn that is open or next to begin, if there is one and it has a name."""
    turn: int | None = pending["turn"] if pending["busy"] else None
    queued = [message["inbox_seq"] for message in pending["queued"]]
    if turn == 0 and 0 in queued and rows and not rows[-1]["imported"]:  # A workflow has gone on without its input.
        return next(filter(None, queued), None)
    return turn
