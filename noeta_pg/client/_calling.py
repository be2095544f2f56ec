"""How `call` sends a signal, and follows the log for the reply."""

from noeta_pg._json import Json
from noeta_pg._types import Shape
from noeta_pg.client import _reads, _verbs
from noeta_pg.client._arguments import text
from noeta_pg.client._following import Follower
from noeta_pg.client._plan import Plan, Query
from noeta_pg.errors import TaskEnded

_POSITION = "select seq, inbox_seq from noeta.tasks where task_id = %s"
_IS_TAKEN = """
select data -> 'through' >= to_jsonb(%s::bigint) as taken from noeta.events
where task_id = %s and seq <= %s::bigint and type in ('InputTaken', 'TaskRestarted') order by seq desc limit 1
"""
# The reply, or else the event after which none can come: a restart that did not carry the call over, or a closing of
# the inbox that lists it as unread. A call that was read before that closing can still have its reply.
_REPLY = """
select t.outcome, t.seq, e.type, e.data -> 'value' as value, (e.data -> 'value')::text as json
from noeta.tasks t left join lateral (
  select type, data from noeta.events
  where task_id = t.task_id and seq > %(after)s::bigint and case type
    when 'Replied' then data -> 'to' = to_jsonb(%(item)s::bigint)
    when 'TaskRestarted' then data -> 'through' >= to_jsonb(%(item)s::bigint)
      and (data #> array['unread', %(name)s::text, '0'] <= to_jsonb(%(item)s::bigint)) is not true
    when 'InboxClosed' then data #> array['unread', %(name)s::text, '0'] <= to_jsonb(%(item)s::bigint)
  end
  order by seq limit 1
) e on true
where t.task_id = %(task_id)s
"""
_NO_REPLY = {"TaskRestarted": "restarted", "InboxClosed": "closed its inbox"}


class Caller(Follower):
    """Run `send` once, and then `read_reply` until `done`."""

    def send(self, name: str, data: Json, dedupe_key: str | None) -> Plan[None]:
        signal = _verbs.signal(self.task_id, name, data, dedupe_key)
        rows = yield Query(_POSITION, [self.task_id])
        if not rows:
            raise _reads.no_such_task(self.task_id)
        self._name = text("name", name)
        self._item = (yield from signal) or 0
        self._after = rows[0]["seq"]
        if self._item <= rows[0]["inbox_seq"]:
            self._after = yield from self._before_taken(self._after)
        self._found = True
        self._awaited = f'replied to "{self._name}"'

    def read_reply(self, shape: Shape | None) -> Plan[None]:
        yield from self._stay_watching()
        place = {"task_id": self.task_id, "after": self._after, "item": self._item, "name": self._name}
        rows = yield Query(_REPLY, place)
        if not rows:
            raise _reads.no_such_task(self.task_id)
        [row] = rows
        if row["type"] == "Replied":
            what = f'the reply of task {self.task_id} to "{self._name}"'
            self.done, self.result = True, shape.load_text(row["json"] or "null", what) if shape else row["value"]
        elif row["type"] or row["outcome"]:
            cause = _NO_REPLY.get(row["type"]) or f"ended ({row['outcome']})"
            raise TaskEnded(f'task {self.task_id}: it has {cause} without a reply to "{self._name}"')
        self._after = row["seq"]
        self._has_read(behind=False)

    def _before_taken(self, last_seq: int) -> Plan[int]:
        """A repeated call may have had its reply long ago. Bisect the log for the last seq before it was taken."""
        low, high = 0, last_seq
        while low < high:
            middle = (low + high + 1) // 2
            rows = yield Query(_IS_TAKEN, [self._item, self.task_id, middle])
            low, high = (low, middle - 1) if rows and rows[0]["taken"] else (middle, high)
        return low
