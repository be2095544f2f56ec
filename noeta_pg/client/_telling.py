"""A turn's entries and pending data, as the events that its reader has not had yet."""

from collections.abc import Iterator
from typing import Any

from noeta_pg.client._records import TurnEvent, TurnEventType

_TYPES: dict[str, TurnEventType] = {"user": "message", "tool": "result", "notice": "notice"}


class Teller:
    def __init__(self, after_seq: int) -> None:
        #: That of the last entry which the reader has had.
        self.seq = self._after_seq = after_seq
        self._text = self._thinking = ""
        self._queued: set[int] = set()
        self._retry_at: str | None = None

    def entry(self, seq: int, role: str, text: str, data: dict[str, Any]) -> Iterator[TurnEvent]:
        # Entries may share a seq, so only one that came in an earlier read is a repeat.
        if seq <= self._after_seq:
            return
        self.seq = seq
        if role == "assistant":
            yield from self.partial(text, data.get("thinking") or "")
            self._text = self._thinking = ""
            for call in data["calls"]:
                yield self._event("call", call.get("name") or "", call)
        elif role in _TYPES:
            yield self._event(_TYPES[role], text, data)

    def partial(self, text: str, thinking: str) -> Iterator[TurnEvent]:
        """Bring the reader's copy of the reply that is not logged yet to this."""
        lost_text = "" if text.startswith(self._text) else self._text
        lost_thinking = "" if thinking.startswith(self._thinking) else self._thinking
        if lost_text or lost_thinking:
            yield self._event("discard", lost_text, {"thinking": lost_thinking})
        if more := thinking.removeprefix(self._thinking):
            yield self._event("thinking", more)
        if more := text.removeprefix(self._text):
            yield self._event("text", more)
        self._text, self._thinking = text, thinking

    def waits(self, pending: dict[str, Any]) -> Iterator[TurnEvent]:
        for message in pending["queued"]:
            # The input, and the one whose turn is about to begin, wait behind nothing.
            if message["inbox_seq"] not in self._queued and message["inbox_seq"] not in (0, pending["turn"]):
                self._queued.add(message["inbox_seq"])
                yield self._event("queued", message["text"] or "", message)
        if pending["retry_at"] not in (None, self._retry_at):
            yield from self.partial("", "")
            yield self._event("retry_wait", "", {"retry_at": pending["retry_at"]})
        self._retry_at = pending["retry_at"]

    def needs(self, pending: dict[str, Any]) -> Iterator[TurnEvent]:
        yield from self.partial("", "")  # The next watch gives that reply from its start.
        for request in pending["requests"]:
            prompt = request["detail"].get("prompt") if isinstance(request["detail"], dict) else None
            yield self._event("request", prompt if isinstance(prompt, str) else "", request)
        if pending["stopped"]:
            yield self._event("stopped", "", {"reason": pending["stopped"]})

    def end(self, seq: int, text: str, data: dict[str, Any]) -> Iterator[TurnEvent]:
        yield from self.partial("", "")
        self.seq = max(self.seq, seq)
        yield self._event("end", text, data)

    def rewind(self, before_seq: int) -> Iterator[TurnEvent]:
        """Prepare for the turn to be read again."""
        yield from self.partial("", "")
        if before_seq <= self.seq:
            self.seq = 0
            yield self._event("rewind", "", {"before_seq": before_seq})
        self._after_seq = self.seq

    def _event(self, type: TurnEventType, text: str, data: dict[str, Any] | None = None) -> TurnEvent:
        return TurnEvent(type, text, data or {}, self.seq)
