"""What a command has printed and nobody has read yet, in bounded memory."""

import asyncio
import codecs


class Output:
    """Past the limit, in characters, it keeps the beginning and the end."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._head = self._tail = ""
        self._dropped = 0
        #: Set while there is a whole line to take.
        self.has_line = asyncio.Event()

    def add(self, data: bytes) -> None:
        self._add(self._decode(data, not data))

    def take(self, whole_lines: bool = False) -> str:
        gap = f"\n[{self._dropped} characters left out]\n" if self._dropped else ""
        text = self._head + gap + self._tail
        self._head, self._tail, self._dropped = "", "", 0
        self.has_line.clear()
        if whole_lines:
            text, _, unfinished = text.rpartition("\n")
            self._add(unfinished)
        return text

    def _add(self, text: str) -> None:
        room = self._half - len(self._head)
        self._head += text[:room]
        tail = self._tail + text[room:]
        self._tail = tail[-self._half :]
        self._dropped += len(tail) - len(self._tail)
        if "\n" in text:
            self.has_line.set()
