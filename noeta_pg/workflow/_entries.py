"""What a function adds to its task's conversation, and how a replay knows that the log has it already.

An entry is no operation, so code can add and remove them freely. It is logged no later than the next operation is, so
one in front of a logged operation is either in the log or new to the code, and is passed over. For those after the last
operation, each append of entries has an `EntriesAdded`: the function had run that far, and all it had added is logged.

That does not hold for an append that may have left `more` behind, nor for one before a retry, after which the
function may go another way. Entries of those are known by their digests.
"""

import hashlib
import json
from collections import deque
from typing import Any, NamedTuple

from noeta_pg._handler import Event

RECEIPT = "EntriesAdded"


class Unsent(NamedTuple):
    #: The number of the next operation.
    before: int
    event: Event
    size: int
    #: None for a message from the inbox, which is known by its seq.
    digest: str | None


class Logged:
    """What the journal had when a replay first asked, which is before that replay has added to it."""

    def __init__(self, journal: list[tuple[str, Any]]) -> None:
        #: The inbox seqs of the messages that have joined the conversation.
        self.messages: set[int] = set()
        self._last_op = self._last_op_at = self._complete_at = -1
        #: By digest: the indexes in the journal of the receipts that list it.
        self._listed: dict[str, deque[int]] = {}

        for index, (kind, data) in enumerate(journal):
            if kind == "MessageAdded":
                self.messages.add(data["inbox_seq"])
            elif kind == "TaskRetried":
                self._complete_at = -1
            elif kind == RECEIPT:
                if not data.get("more"):
                    self._complete_at = index
                for each in data["digests"]:
                    self._listed.setdefault(each, deque()).append(index)
            elif type(data) is dict and data.get("op", -1) > self._last_op:
                self._last_op, self._last_op_at = data["op"], index

    def has_passed(self, digest: str, position: int, calls: int) -> bool:
        """Whether the log has gone past an entry that is added at this point of the journal, after so many calls."""
        receipts = self._listed.get(digest)
        while receipts:
            if receipts.popleft() >= position:
                return True
        return position <= self._complete_at or (position <= self._last_op_at and calls <= self._last_op)


def digest(event: Event) -> str:
    return hashlib.blake2b(json.dumps(event[:2]).encode(), digest_size=6).hexdigest()


def events(batch: list[Unsent], has_more: bool) -> list[Event]:
    """The receipt comes last, so that a fork before an entry adds it again."""
    listed = [each.event for each in batch]
    if digests := [each.digest for each in batch if each.digest]:
        listed.append(Event(RECEIPT, {"digests": digests, **({"more": True} if has_more else {})}))
    return listed
