"""What a turn has on record: its steps, and notes, which cost no commit of their own."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

from noeta_pg import Conversation
from noeta_pg.pydantic_ai._turns._files import Files
from noeta_pg.turns import Turn

Work = Callable[[Conversation], Awaitable[Any]]

_NOTE = "note "


class Ledger:
    """Serves one run of a turn. Both kinds of record are found by keys that the caller keeps unique."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.files = Files(turn)
        #: A chat's retry goes on from the transcript. Any other has the records, and so runs a failed tool again.
        self.origin = turn.attempt_seq if turn.chat else turn.first_seq
        self._prefix = f"{_NOTE}{self.origin} "
        self._outcomes: dict[str, tuple[Any, Exception | None]] = {}
        self.forget(but=self._prefix)

    async def step(self, key: str, work: Work, **options: Any) -> Any:
        """Unlike for the turn's own, a key that comes up again is the same step: a tool may run twice in one run."""
        if key not in self._outcomes:
            try:
                # With `resumes`, a retry forgets a failure though other steps came after it. One that the run got past
                # has its note.
                self._outcomes[key] = await self.turn.step(f"{self.origin}{key}", work, resumes=True, **options), None
            except Exception as failure:
                self._outcomes[key] = None, failure
        value, error = self._outcomes[key]
        if error:
            raise error
        return value

    def recall(self, key: str) -> Any:
        return self.turn.memory.get(self._name(key))

    def has(self, key: str) -> bool:
        return self._name(key) in self.turn.memory

    def note(self, key: str, value: Any) -> Any:
        """Return the first value that was noted under this key, as the log has it."""
        if not self.has(key):
            self.turn.memory[self._name(key)] = value
        return self.recall(key)

    def forget(self, but: str | None = None) -> None:
        for name in list(self.turn.memory):
            if name.startswith(_NOTE) and not (but and name.startswith(but)):
                del self.turn.memory[name]

    def _name(self, key: str) -> str:
        return self._prefix + digest(key)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]
