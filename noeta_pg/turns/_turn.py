"""One turn, as an adapter sees it."""

import copy
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from noeta_pg import _json
from noeta_pg._attachment import Attachment
from noeta_pg._conversation import Conversation
from noeta_pg._steps import stable_id
from noeta_pg.turns._answers import Answer, digest
from noeta_pg.turns._refusals import without
from noeta_pg.turns._run import Run
from noeta_pg.turns._state import Json
from noeta_pg.turns._step import Step

if TYPE_CHECKING:
    from noeta_pg.turns._handler import TurnHandler


class Turn:
    """What `TurnHandler.run` gets. Call its methods on the worker's loop."""

    def __init__(self, handler: "TurnHandler", run: Run) -> None:
        state, claim = run.state, run.claim
        assert state.turn
        self.task_id = claim.task_id
        self.tenant = claim.tenant
        self.context = claim.context
        self.chat = handler._chat
        self.input: Any = copy.deepcopy(state.input)
        self.deps: Any = None
        #: The seq of its first message.
        self.first_seq = state.turn.began
        #: The same, or the seq at which it began again.
        self.attempt_seq = state.turn.attempt
        #: The entries from the last answered turn up to the start of this attempt.
        self.messages: list[Json] = copy.deepcopy(without(state.messages[: state.turn.given], state.turn.withheld))
        #: JSON data that lasts from turn to turn. What is assigned is logged with the next commit.
        self.memory: MutableMapping[str, Any] = run.memory
        #: For entries that belong to no step. They too are logged with the next commit.
        self.conversation = run.conversation

        self._handler = handler
        self._run = run
        self._progress = state.turn
        self._uses = Counter[str]()

    async def step(
        self,
        key: str,
        work: Callable[[Conversation], Awaitable[Any]],
        *,
        name: str | None = None,
        effect: bool = True,
        supplied: Callable[[Conversation, Any], Any] | None = None,
        transient: Callable[[Exception], float | None] | None = None,
        resumes: bool = False,
    ) -> Any:
        """Return the JSON data that `work(conversation)` returns, or raise what it raises, once for this turn.

        Each further use of a key in one run is a step of its own. A crash in an `effect` stops the task, and
        `supplied(conversation, data)` makes its value of a result that a person gives. Any other step runs again, as it
        also does after an error for which `transient` returns the least seconds to wait. With `resumes`, all uses of
        the key are attempts at one piece of work: they share an idempotency key, and a retry forgets their failures
        unless a later use succeeded.
        """
        self._uses[key] += 1
        handler, run = self._handler, self._run
        id = stable_id("", json.dumps([self.first_seq, key, self._uses[key]]))  # The same in a fork.
        name = "".join(filter(str.isprintable, run.redaction.scrub(name or key)))[:100].strip() or "step"
        series = (stable_id("", json.dumps([self.first_seq, key, 1])), self._uses[key]) if resumes else None
        step = Step(run, self._progress, id, name, effect, handler._chat, handler._retries, handler._backoff, series)
        return await step.result(work, supplied, transient)

    async def ask(self, requests: Mapping[str, Mapping[str, Any]], *, always: bool = True) -> dict[str, Answer]:
        """Open a request for each detail, and return the answers, by the same keys, in the run that has them all.

        Without `always`, an earlier `allow` for every call of the tool does not answer them.
        """
        while len(answers := self._answers(requests, always)) < len(requests):
            await (self._run.block() if self._run.can_block else self._run.hold())
        return answers

    def _answers(self, requests: Mapping[str, Mapping[str, Any]], always: bool) -> dict[str, Answer]:
        """Return those that there are, and have the rest asked."""
        run, answers = self._run, {}
        for key, given in requests.items():
            detail = json.loads(_json.dumps(run.redaction.scrub_data(dict(given)), "a request's detail"))
            standing = None if "questions" in detail else run.state.always.get(detail.get("tool", ""))
            if (item := self._progress.answers.get(digest(key, detail))) is not None:
                answers[key] = Answer(item["decision"] != "deny", copy.deepcopy(item["data"]), item["answers"])
                # A delegate's request has the id of the call that started the delegate.
                is_own = run.open_calls.get(detail.get("call_id", ""), False) == detail.get("tool")
                if is_own and (edit := answers[key].arguments) is not None:
                    run.edits[detail["call_id"]] = copy.deepcopy(edit)
            elif standing == "deny" or (standing and always):
                answers[key] = Answer(standing == "allow", standing=True)
            else:
                run.requests[digest(key, detail)] = detail
        return answers

    async def commit(self) -> None:
        """Log what `memory` and `conversation` have been given. The start and the end of a step do that too."""
        await self._run.commit()

    async def attachment(self, id: str) -> bytes:
        """Return the bytes of one of the task's files, by the `id` in its reference."""
        return await self._run.claim._attachment(id)

    async def attach(self, attachment: Attachment) -> Json:
        """Store a file with the task, and return its reference."""
        return await self._run.claim._attach(attachment)

    def redact(self, what: str | BaseException) -> str:
        """Return a text without the deps' secrets, or an exception's message as the log and the model may have it.

        The log removes secrets by itself, but not from a text that you have cut up.
        """
        redaction = self._run.redaction
        text: str = redaction.describe(what)["message"] if isinstance(what, BaseException) else redaction.scrub(what)
        return text
