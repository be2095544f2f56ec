"""The handler that gives each message a turn, and leaves the turn itself to a subclass."""

import dataclasses
import inspect
import json
import logging
from abc import abstractmethod
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

from pydantic import TypeAdapter

from noeta_pg._conversation import add_usage
from noeta_pg._durations import duration
from noeta_pg._handler import Event, Handler
from noeta_pg._redaction import Redaction
from noeta_pg._retry import DEPS_RETRIES, LASTING, backoff_after, stop_for_deps
from noeta_pg._steps import call
from noeta_pg.errors import ClaimLost, NeedsHuman, TaskCancelled
from noeta_pg.turns import _answers, _fold, _refusals
from noeta_pg.turns._memory import as_text
from noeta_pg.turns._run import Run
from noeta_pg.turns._state import Json, Progress, State
from noeta_pg.turns._step import activity_of
from noeta_pg.turns._turn import Turn
from noeta_pg.worker import Claim

log = logging.getLogger("noeta_pg.turns")

_STATE = TypeAdapter(State)
_MAX_SNAPSHOT = 3_900_000
_HOW = {"answered": "ended", "failed": "failed", "interrupted": "was stopped"}


@dataclasses.dataclass
class _Held:
    """What lasts for one claim."""

    redaction: Redaction
    #: Empty until they are made.
    deps: list[Any] = dataclasses.field(default_factory=list)
    #: The last run. If it was interrupted, it has the reply so far, and usage that is not yet logged.
    run: Run | None = None


class TurnHandler(Handler[State]):
    """A kind of task whose turns are made by `run`. With `chat`, each message is a turn; without, the task has one.

    `deps(turn)` makes `turn.deps` at each claim, and the secrets in it stay out of the log.
    `redact(error)` returns what the log gets of an exception. A transient error is retried `retries` times, after waits
    that start at `backoff` and double. `description` tells other agents what this one is for.
    """

    snapshot_version = "turns 1"
    snapshot_every = 50
    _finds_secrets = True

    def __init__(
        self,
        kind: str,
        *,
        chat: bool = False,
        deps: Callable[[Turn], Any] | None = None,
        redact: Callable[[BaseException], str] | None = None,
        retries: int = 5,
        backoff: float | timedelta = 1,
        description: str = "",
    ) -> None:
        if not (isinstance(kind, str) and kind):
            raise ValueError(f"kind must be a non-empty string, not {kind!r}")
        if not (deps is None or callable(deps)):
            raise TypeError(f"deps must be a function that makes them, not a {type(deps).__name__}")
        if not (redact is None or callable(redact)) or inspect.iscoroutinefunction(redact):
            raise TypeError(f"redact must be a plain function from an exception to a string, not {redact!r}")
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries must be a whole number, 0 or more, not {retries!r}")
        self.kind = kind
        self._chat = chat
        self.description = description
        self._deps, self._redact = deps, redact
        self._retries, self._backoff = retries, duration(backoff)

    @abstractmethod
    async def run(self, turn: Turn) -> Any:
        """Return the turn's answer, as JSON data. It is called again after each wait or crash, so use steps."""

    def initial(self) -> State:
        return State()

    def fold(self, state: State, event: Event) -> State:
        _fold.apply(state, event)
        return state

    def dump(self, state: State) -> Any:
        data = _STATE.dump_python(state)
        return data if len(json.dumps(data)) < _MAX_SNAPSHOT else None

    def load(self, data: Any) -> State:
        return _STATE.validate_python(data)

    async def step(self, state: State, claim: Claim) -> None:
        claim._reserve()
        held: _Held = claim.local.setdefault(_Held, _Held(Redaction(self._redact)))
        turn = state.turn
        if turn is None:
            await self._between_turns(state, claim)
        elif turn.stopping:
            await self._end_turn(claim, held, "interrupted")
        elif (doubts := state.in_doubt) and not (held.run and held.run.is_kept):
            text = f"{', '.join(doubts.values())} was cut off, and may or may not have taken effect."
            activities = [activity_of(id, name, True, self._chat) for id, name in doubts.items()]
            await claim.append(park={"reason": "effect_in_flight", "text": text, "in_doubt": activities})
        else:
            try:
                await (self._wait(turn, claim) if turn.requests or turn.retry_at else self._go_on(turn, claim, held))
            except (ClaimLost, TaskCancelled):
                raise
            except Exception as error:  # It costs the turn, not the conversation.
                log.warning("a turn of task %r fails", claim.task_id, exc_info=not isinstance(error, NeedsHuman))
                code = "deps_error" if self._deps and held.run and not held.deps else "error"
                if code == "error" and not turn.requests and (seqs := _refusals.to_withhold(state)):
                    await claim.append(Event("MessagesWithheld", {"seqs": seqs}))
                else:
                    await self._end_turn(claim, held, "failed", {"code": code, **held.redaction.describe(error)})

    async def _between_turns(self, state: State, claim: Claim) -> None:
        first, last = next((queued for queued in state.queue if not queued.quiet), None), state.last_turn
        if state.cancel:
            error = {"code": "cancelled", "message": state.cancel["reason"] or "no reason given"}
            await claim.append(end={"outcome": "cancelled", "error": error, "usage": state.usage})
        elif first and (self._chat or not last):
            joining = [queued for queued in state.queue if queued.inbox_seq <= first.inbox_seq]
            await claim.append(*(Event("MessageAdded", {"inbox_seq": queued.inbox_seq}) for queued in joining))
        elif last and self._ends_with_its_answer(state):
            unread = {"unread": [queued.inbox_seq for queued in state.queue]} if state.queue else {}
            await claim.append(end={**_ending(last), **unread, "usage": state.usage, "if_drained": self._chat})
        else:
            await claim.append(wait={"on": "input"})

    def _ends_with_its_answer(self, state: State) -> bool:
        return not self._chat or state.parent_id is not None

    async def _wait(self, turn: Progress, claim: Claim) -> None:
        timer = [{"on": "timer", "until": turn.retry_at}] if turn.retry_at else []
        arms = _answers.waits(turn.requests.values()) + timer
        await claim.append(wait=arms[0] if len(arms) == 1 else {"on": "any", "of": arms})

    async def _go_on(self, progress: Progress, claim: Claim, held: _Held) -> None:
        if not (held.run and held.run.is_kept):
            unlogged = [event for event in held.run.entries if event.type == "UsageRecorded"] if held.run else []
            held.run = Run(claim, held.redaction)
            held.run.entries += unlogged
        run = held.run
        answer = await run.supervise(lambda: self._with_deps(Turn(self, run), progress, run, held))
        if answer:
            output = json.loads(as_text(held.redaction.scrub_data(answer[0]), "the turn's answer"))
            await self._end_turn(claim, held, "answered", output=output)
            return
        asked = [
            Event("turn/asked", {"id": f"request-{run.state.seq}-{number}", "digest": digest, "detail": detail})
            for number, (digest, detail) in enumerate(run.requests.items(), 1)
        ]
        run.requests = {}
        if claim.held and (events := [*run.take_events(), *asked]):
            await claim.append(*events, finish=[] if run.is_kept else [activity.id for activity in run.activities])

    async def _with_deps(self, turn: Turn, progress: Progress, run: Run, held: _Held) -> Any:
        if self._deps and not held.deps:
            try:
                held.deps = [await call(self._deps, turn)]
            except Exception as error:
                await self._without_deps(error, progress, run)
            if self._finds_secrets:
                held.redaction.learn(held.deps[0], but_not=turn.input)
        [turn.deps] = held.deps or [None]
        return await self.run(turn)

    async def _without_deps(self, error: Exception, progress: Progress, run: Run) -> NoReturn:
        """A chat outlives a failed turn. Any other task would lose what it has done, so it stops instead."""
        has_work = not self._chat and bool(progress.records or progress.answers)
        setbacks = progress.setbacks.get("deps", 0)
        if not has_work and (isinstance(error, LASTING) or setbacks >= self._retries):
            raise error
        failure = {"error": {**run.redaction.describe(error), "traceback": ""}, "retry_at": None}
        if has_work and setbacks >= DEPS_RETRIES:
            await run.commit(Event("DepsFailed", failure), park=stop_for_deps(run.redaction.named(error)[:500]))
        else:
            retry_at = (run.claim.now() + backoff_after(setbacks, self._backoff)).isoformat()
            await run.commit(Event("DepsFailed", {**failure, "retry_at": retry_at}))
        await run.block()

    async def _end_turn(
        self, claim: Claim, held: _Held, outcome: str, error: Json | None = None, output: Any = None
    ) -> None:
        """In one append: close whatever is open, so that every call has its result, and the turn its end."""
        state: State = claim.state
        assert state.turn
        run = held.run or Run(claim, held.redaction)
        if run.is_kept:
            await run.close()
        run.open_calls = dict(state.open_calls)
        if outcome != "answered":  # A reply goes with the memory of it, and that is dropped.
            run.entries[:] = [event for event in run.entries if event.type in ("UsageRecorded", "ToolFinished")]
        events = run.take_events(with_memory=outcome == "answered")

        text = f"The turn {_HOW[outcome]} before this call had a result."
        text += " It may or may not have taken effect." if state.turn.effects else ""
        was_lost = state.turn.effects and not held.run
        for call_id, name in run.open_calls.items():
            run.conversation.add_result(call_id, name, text, outcome="unknown" if was_lost else "interrupted")
        if outcome == "interrupted" and (text := "".join(t for each in run.activities for t in each.text)).strip():
            run.entries.append(Event("ModelReplied", {"parts": [{"type": "text", "text": text}], "interrupted": True}))
        events += run.take_events(with_memory=False)
        if outcome == "answered" and state.turn.withheld:
            events.append(Event("core/notice", {"origin": "agent", "text": _refusals.NOTICE}))

        usage = dict(state.turn.usage)
        for event in events:
            add_usage(usage, event.data.get("usage") if event.type == "UsageRecorded" else None)
        ended = {"outcome": outcome, "error": error, "usage": usage}
        if outcome == "answered" and not (output is None or isinstance(output, str)):
            ended["output"] = output
        elif outcome == "answered" and self._ends_with_its_answer(state):
            ended["answer"] = output
        unfinished = {*state.turn.effects, *(activity.id for activity in run.activities)}
        await claim.append(
            *events, Event("TurnEnded", ended), finish=sorted(unfinished), withdraw=list(state.turn.requests)
        )
        held.run = None


def _ending(last_turn: Json) -> Json:
    if last_turn["outcome"] == "answered":
        return {"outcome": "completed", "result": last_turn.get("output", last_turn.get("answer"))}
    if last_turn["outcome"] == "failed":
        return {"outcome": "failed", "error": last_turn["error"]}
    return {"outcome": "cancelled", "error": {"code": "cancelled", "message": "its turn was stopped"}}
