"""What a function says without waiting: marks, patches, notices, progress, labels and the conversation's entries.

Code may add and remove these.
"""

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from typing import Any

from noeta_pg._conversation import Conversation
from noeta_pg._handler import Event
from noeta_pg.workflow import _entries
from noeta_pg.workflow._ops import Notice
from noeta_pg.workflow._outbox import Outbox
from noeta_pg.workflow._replay import Replay

#: As `Patches._unpatched`, for the running branch. It may be half way along the old path when another takes the new.
_in_branch: contextvars.ContextVar[Mapping[str, object]] = contextvars.ContextVar("noeta_pg.unpatched")


def mark(replay: Replay, what: str, draw: Callable[[], Any]) -> Any:
    """Return the value that the log has for this place, or else draw one and log it."""
    replay.require_own_code()
    if logged := replay.past.marks(what, replay.calls):
        return logged.popleft()
    value = draw()
    _outbox(replay).marks.append({"what": what, "before": replay.calls, "value": value})
    return value


class Patches:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        #: By a patch's name: the line of code at which the function was first told that it does not have it.
        self._unpatched: dict[str, object] = {}

    def has(self, name: str, line: object) -> bool:
        replay, what = self._replay, f"patch {name}"
        replay.require_own_code()
        has_passed = replay.calls <= replay.past.last_op and not replay.past.marks(what, replay.calls)
        own = _in_branch.get({})
        first = own.get(name) or self._unpatched.get(name, line)
        if not has_passed and mark(replay, what, lambda: first == line):
            self._unpatched.pop(name, None)
            if name in own:
                _in_branch.set({each: own[each] for each in own if each != name})
            return True
        if name not in own and first == line:
            self._unpatched[name] = line
            _in_branch.set({**own, name: line})
        return False


def notify(replay: Replay, text: str) -> asyncio.Future[None]:
    """A notice that the log has gone past without takes no number."""
    replay.require_own_code()
    if replay.calls > replay.past.last_op:
        replay.resolve(notice := replay.add(Notice(text, len(text))))
        return notice.future
    if replay.calls in replay.past.notices:
        replay.pass_over_notice()
    done: asyncio.Future[None] = asyncio.Future(loop=replay.loop)
    done.set_result(None)
    return done


def publish(replay: Replay, values: dict[str, Any]) -> None:
    """Each replay publishes all over again, and the kernel writes only what has changed."""
    _outbox(replay).published.update(values)


def label(replay: Replay, labels: dict[str, Any]) -> None:
    """Not again in a replay, since a client may have changed them."""
    outbox = _outbox(replay)
    if replay.is_live():
        outbox.labels.append((replay.calls, labels))


class OwnConversation(Conversation):
    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self._replay = replay

    def _add(self, event: Event, size: int) -> None:
        replay, digest = self._replay, _entries.digest(event)
        outbox = _outbox(replay)
        if not replay.entries.has_passed(digest, replay.position, replay.calls):
            outbox.entries.append(_entries.Unsent(replay.calls, event, size, digest))

    def _stream(self, text: str, thinking: bool) -> None:
        raise RuntimeError("live text belongs to a step: stream from one, with current_step().conversation")


def read_message(replay: Replay, inbox_seq: int) -> None:
    """One that was read by a worker of 0.1.0, which logged nothing of it, joins the conversation now."""
    if inbox_seq not in replay.entries.messages:
        added = Event("MessageAdded", {"inbox_seq": inbox_seq})
        _outbox(replay).entries.append(_entries.Unsent(replay.calls, added, 0, None))


def _outbox(replay: Replay) -> Outbox:
    replay.require_own_code()
    if replay.outbox is None:
        replay.outbox = Outbox()
    return replay.outbox
