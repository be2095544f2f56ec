"""Does for real what a workflow function is blocked on once its log has run out."""

import asyncio
from collections.abc import Callable
from typing import Any

from noeta_pg._handler import Event
from noeta_pg.errors import InvalidArgument, LimitExceeded, TaskCancelled
from noeta_pg.worker import Claim
from noeta_pg.workflow import _ending, _journal
from noeta_pg.workflow._attempts import Attempts, stop
from noeta_pg.workflow._ops import Op, Spawn, Step
from noeta_pg.workflow._records import activity, announcement, finished, opening, wait_for
from noeta_pg.workflow._replay import CodeChanged, Replay

# The kernel takes 10,000 children an append. Fewer keep each transaction, and each pause of the worker's loop, short.
_MAX_ANNOUNCEMENTS = 1000


class Driver:
    def __init__(self, begin: Callable[[], Replay], claim: Claim) -> None:
        self._begin_replay = begin
        self._replay = begin()
        self._claim = claim
        self._attempts = Attempts(claim, self._replay.rules)
        self._running: dict[int, asyncio.Task[Event]] = {}
        self._declared: dict[str, Any] | None = None
        if self._replay.rules > 1:
            claim._reserve()

    async def run(self) -> None:
        """Go on until the task is handed back, or the worker drains."""
        try:
            while self._claim.held:
                await self._replay.catch_up()
                if not await self._advance_or_recover():
                    return
        except CodeChanged as change:
            await self._stop_for_changed_code(change)
        finally:
            try:
                await stop(self._running.values())
            finally:
                self._claim._defers_cancel = False
                self._replay.drop()

    async def _advance_or_recover(self) -> bool:
        try:
            return await self._advance()
        except TaskCancelled as refusal:
            if self._replay.winding.cancel:
                await self._end(cut_short_by=str(refusal).rpartition(": ")[2])
            else:
                await self._claim.take()
        except (InvalidArgument, LimitExceeded):
            if not any(isinstance(op, Spawn) for op in self._replay.unlogged.values()):
                raise
            await self._find_refused_spawns()
        return True

    async def _advance(self) -> bool:
        """Make one append, or wait for a reason to. Return False if there is nothing that may be done."""
        replay, claim, winding = self._replay, self._claim, self._replay.winding
        ops = replay.live_ops()
        steps = [op for op in ops if isinstance(op, Step) and op.number not in self._running and not op.until]
        # The worker would interrupt every step. Here it is for the replay to say which of them a cancel stops.
        claim._defers_cancel = winding.cancel is not None or any(op.compensates for op in ops)

        if settled := [n for n, task in self._running.items() if task.done() or replay.step(n).future.done()]:
            await self._record([replay.step(number) for number in settled])
        elif claim._cancel_heard:
            await claim.take()
        elif winding.is_cut_short:
            await self._end(cut_short_by="a second cancel ended its clean-up")
        elif len(replay.unlogged) > _MAX_ANNOUNCEMENTS:
            await self._append()
        elif unknown := [step for step in steps if step.started and not step.retry_safe]:
            await self._stop_in_doubt(unknown)
        elif steps and not claim.draining:
            await self._begin(steps)
        elif self._running:
            await self._while_steps_run(ops)
        elif not ops and (replay.main.done() or winding.cancel):
            await self._end()
        elif steps:
            return False
        elif ops:
            await self._append(waiting_for=ops, keep=False)
        else:
            await replay.loop.poked()  # It awaits something of its own, which cannot outlive this process.
        return True

    async def _append(self, *events: Event, waiting_for: list[Op] | None = None, **patch: Any) -> None:
        """Append, with what the log does not show yet in front."""
        replay, winding, now = self._replay, self._replay.winding, self._claim.now()
        ops = list(replay.unlogged.values())[:_MAX_ANNOUNCEMENTS]
        before = [announcement(op, now) for op in ops]
        if children := [op.child for op in ops if isinstance(op, Spawn)]:
            patch["children"] = [] if winding.cancel else children
        if cut_off := [
            step for step in winding.cut_off if step.started and str(step.number) not in patch.get("finish", ())
        ]:
            before += [finished(step, now, cancelled=True) for step in cut_off]
            patch["finish"] = [*patch.get("finish", ()), *(str(step.number) for step in cut_off)]
        if waiting_for is not None:
            patch["wait"] = self._declared = self._wait_for(waiting_for)
        if replay.abandoned:
            patch["withdraw"] = replay.abandoned
        await self._log(*before, *events, **patch)
        replay.abandoned = []

    async def _log(self, *events: Event, **patch: Any) -> None:
        await self._claim.append(*map(self._stamped, events[:1]), *events[1:], **patch)
        if events:
            self._replay.preamble = {}

    def _stamped(self, event: Event) -> Event:
        return Event(event.type, event.data | self._replay.preamble) if self._replay.preamble else event

    def _wait_for(self, ops: list[Op]) -> dict[str, Any] | None:
        wait = wait_for(ops, self._claim.now())
        if wait and self._replay.winding.cancel:
            self._claim._reserve()
            wait["cleanup"] = True
        return wait

    async def _begin(self, steps: list[Step]) -> None:
        plain = [step for step in steps if step.on == "step"]
        if not plain:
            await (self._append() if self._replay.unlogged else self._transact(steps[0]))
            return

        if len(plain) + len(self._running) > 1:
            self._claim._reserve()  # A resume may have to name one of them.
        await self._append(
            *(opening("StepStarted", step, attempt=step.attempt, effect=not step.retry_safe) for step in plain),
            begin=[activity(step, cleanup=self._replay.winding.cancel is not None) for step in plain],
        )
        for step in plain:
            self._running[step.number] = self._attempts.start(step)

    async def _record(self, steps: list[Step]) -> None:
        """Commit outcomes before the function sees them: what it does next may crash the worker."""
        tasks = [self._running.pop(step.number) for step in steps]
        events = [
            task.result() if task.done() else finished(step, self._claim.now(), cancelled=True)
            for step, task in zip(steps, tasks, strict=True)
        ]
        await stop([task for task in tasks if not task.done()])

        try:
            await self._append(*events, finish=[str(step.number) for step in steps])
        except (LimitExceeded, InvalidArgument, TaskCancelled):
            for step, event in zip(steps, events, strict=True):
                try:
                    await self._log(event, finish=[str(step.number)])
                except (LimitExceeded, InvalidArgument) as error:
                    await self._log(self._attempts.unstorable(step, error), finish=[str(step.number)])

    async def _transact(self, step: Step) -> None:
        if failed := await self._attempts.transact(step, self._stamped):
            await self._append(failed)
        self._replay.preamble = {}

    async def _find_refused_spawns(self) -> None:
        """Announce one operation at a time. If the function has run on past a spawn that is refused, replay it."""
        replay = self._replay
        for op in list(replay.unlogged.values()):
            children = [op.child] if isinstance(op, Spawn) and not replay.winding.cancel else []
            try:
                await self._log(announcement(op, self._claim.now()), children=children)
            except TaskCancelled:
                return await self._claim.take()
            except (InvalidArgument, LimitExceeded) as refusal:
                if not children:
                    raise
                self._claim._reserve()
                await self._log(opening("ChildRefused", op, code=refusal.sqlstate, message=str(refusal)))
                if replay.first_refusal is None:
                    replay.drop()
                    self._replay = self._begin_replay()
                    return None
        return None

    async def _while_steps_run(self, ops: list[Op]) -> None:
        """Other branches' requests open, and their signals and deadlines arrive, without waiting for the steps."""
        claim = self._claim
        wait = self._wait_for(ops)
        if wait and (wait != self._declared or self._replay.unlogged):
            try:
                return await self._append(waiting_for=ops, keep=True)
            except TaskCancelled:  # A timeout beyond the clean-up's limit is no reason to end it now.
                if not self._replay.winding.cancel:
                    raise
        if self._replay.unlogged:
            return await self._append()

        woken = [asyncio.create_task(claim.until_woken())] if wait or claim._defers_cancel else []
        awaited: list[asyncio.Future[Any]] = [*self._running.values(), *woken]
        try:
            done, _ = await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in woken:
                task.cancel()
        if woken and woken[0] in done:
            woken[0].result()
            await claim.take()
            self._declared = None
        return None

    async def _end(self, cut_short_by: str | None = None) -> None:
        await stop(self._running.values())
        end = _ending.ending(self._replay, cut_short_by)
        await self._append(end=end)
        _ending.report(self._claim.task_id, self._replay, end)

    async def _stop_in_doubt(self, steps: list[Step]) -> None:
        """The kernel does this itself, unless the task was woken by a cancel, or its worker was one of 0.1.0."""
        if len(steps) > 1:
            self._claim._reserve()
        text = f"Interrupted during {', '.join(step.name for step in steps)}, which may or may not have taken effect."
        in_doubt = [activity(step, cleanup=False) for step in steps]
        await self._append(park={"reason": "effect_in_flight", "text": text, "in_doubt": in_doubt, "cleanup": True})

    async def _stop_for_changed_code(self, change: CodeChanged) -> None:
        text = f"The workflow's code no longer fits this task's log: {change}."
        if self._claim.cancelled and _journal.was_given_up(self._claim.state):
            text += " So none of its clean-up has run."
            error = {"code": "cancelled", "reason": "code_changed", "message": text, "undone": ["all of its clean-up"]}
            _ending.log.warning("task %r is cancelled: %r", self._claim.task_id, text)
            return await self._claim.append(end={"outcome": "cancelled", "error": error})
        otherwise = "cancel it again to do without its clean-up" if self._claim.cancelled else "cancel it"
        text += f" Deploy code that fits and resume the task, or {otherwise}."
        return await self._claim.append(park={"reason": "code_changed", "text": text, "cleanup": True})
