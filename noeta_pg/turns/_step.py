"""One step of a turn: its record if it has one, and otherwise its attempts."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from noeta_pg import _failure
from noeta_pg._conversation import Conversation
from noeta_pg._handler import Event
from noeta_pg._retry import backoff_after
from noeta_pg._steps import StepInfo, give_up, running_step, stable_id
from noeta_pg.turns._fold import packed
from noeta_pg.turns._memory import as_text
from noeta_pg.turns._run import Activity, Run, current, without_exit
from noeta_pg.turns._state import Json, Progress


def activity_of(id: str, name: str, effect: bool, chat: bool) -> Json:
    """In a chat, a person who types on gives the effect up. Anywhere else it must be settled."""
    return {"id": id, "name": name, "effect": effect, "in_doubt_until": "message" if chat else "resume"}


@dataclass
class Step:
    run: Run
    progress: Progress
    id: str
    name: str
    effect: bool
    chat: bool
    retries: int
    backoff: timedelta
    #: If each use of its key is an attempt at the same work, the id of the first, and the number of this one.
    series: tuple[str, int] | None

    async def result(
        self,
        work: Callable[[Conversation], Awaitable[Any]],
        supplied: Callable[[Conversation, Any], Any] | None,
        transient: Callable[[Exception], float | None] | None,
    ) -> Any:
        if record := self.progress.records.get(self.id):
            if "error" in record:
                raise _failure.rebuild(record["error"])
            return json.loads(record["result"])

        choice = self.progress.effects.get(self.id, {}).get("choice")
        if choice and choice["action"] == "result":
            activity = Activity(self.run, self.id, effect=False)
            data = choice.get("data")
            return await self._finish(
                activity, self._text(supplied(activity.conversation(), data) if supplied else data)
            )

        while True:
            if (self.run.claim.draining or self.run.is_misled) and self.run.can_block:
                await self.run.postpone()
            activity = Activity(self.run, self.id, self.effect)
            self.run.activities.append(activity)
            try:
                return await self._finish(activity, await self._attempt(activity, work))
            except Exception as error:
                pause = await self._fail(error, transient(error) if transient and not self.effect else None)
            finally:
                self.run.leave(activity)
            await (self.run.postpone() if self.run.can_block else asyncio.sleep(pause.total_seconds()))

    async def _attempt(self, activity: Activity, work: Callable[[Conversation], Awaitable[Any]]) -> str:
        claim = self.run.claim
        key = stable_id(claim.task_id, f"{self.series[0] if self.series else self.id} {self.run.state.rewound_at}")
        info = StepInfo(claim.task_id, self.name, key, claim.epoch, self.progress.setbacks.get(self.id, 0) + 1)
        object.__setattr__(info, "_draft", activity)
        step, outer = running_step.set(info), current.set(activity)
        try:
            await self.run.commit(
                Event("turn/began", {"id": self.id, "name": self.name, "effect": self.effect}),
                begin=[activity_of(self.id, self.name, self.effect, self.chat)],
            )
            return self._text(await without_exit(lambda: work(activity.conversation())))
        except asyncio.CancelledError:
            give_up()
            if not self.run.is_over:
                await self._abandon()
            raise
        finally:
            running_step.reset(step)
            current.reset(outer)

    def _text(self, value: Any) -> str:
        return as_text(self.run.redaction.scrub_data(value), f'the result of "{self.name}"')

    async def _finish(self, activity: Activity, result: str) -> Any:
        self.run.entries += activity.entries
        activity.text.clear()
        await self._record(result=result)
        return json.loads(result)

    async def _fail(self, error: Exception, least_pause: float | None) -> timedelta:
        """Return the pause before the next attempt, or else raise the error."""
        setbacks = self.progress.setbacks.get(self.id, 0)
        if least_pause is None or setbacks >= self.retries:
            await self._record(error=self.run.redaction.describe_fully(error))
            raise error
        pause = max(timedelta(seconds=least_pause), backoff_after(setbacks, self.backoff))
        described = {**self.run.redaction.describe(error), "traceback": ""}
        failure = {"id": self.id, "error": described, "retry_at": (self.run.claim.now() + pause).isoformat()}
        await self.run.commit(Event("ModelFailed", failure), finish=[self.id])
        return pause

    async def _abandon(self) -> None:
        """The turn's own code has cancelled it, as a timeout does. A later run must not repeat an effect."""
        if self.effect:
            error = TimeoutError(f'"{self.name}" was cut off. It may or may not have taken effect.')
            await self._record(error=_failure.describe_fully(error))
        else:
            await self.run.commit(Event("turn/dropped", {"id": self.id}), finish=[self.id])

    async def _record(self, **outcome: Any) -> None:
        record = {"id": self.id, "name": self.name, **outcome, **({"series": list(self.series)} if self.series else {})}
        await self.run.commit(*packed("turn/finished", record), finish=[self.id])
