"""Does for real what a workflow function is blocked on once its log has run out."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from noeta_pg import _conversation
from noeta_pg._durations import deadline
from noeta_pg._handler import Event
from noeta_pg.errors import InvalidArgument, KernelError, LimitExceeded, TaskCancelled
from noeta_pg.worker import Claim
from noeta_pg.workflow import _ending, _journal, _waits
from noeta_pg.workflow._attempts import Attempts, stop
from noeta_pg.workflow._drafts import SPENT
from noeta_pg.workflow._inbox import Inbox
from noeta_pg.workflow._journal import Entry
from noeta_pg.workflow._lingering import Lingering
from noeta_pg.workflow._ops import Op, Outgoing, Step, Wait
from noeta_pg.workflow._records import activity, announcement, finished, opening, outgoing, started
from noeta_pg.workflow._replay import CodeChanged, Replay

# The kernel takes 10,000 children an append. Fewer keep each transaction, and each pause of the worker's loop, short.
_MAX_RECORDS = 1000
# Of children's inputs, and of steps' results, in one append. One that is larger goes alone.
_MAX_BYTES = 2_000_000

# How a send is refused, as the workflow hears of it.
_AS_FOR_A_CLIENT = {"NT009": "NT001", "NT010": "NT002"}

#: Starts the function. It is given the items that a restart carried over, if those are at hand.
Begin = Callable[[Inbox | None], Awaitable[Replay]]


class Driver:
    _attempts: Attempts | None = None
    _lingering: Lingering | None = None
    _declared: dict[str, Any] | None = None
    _has_closed_inbox = False

    def __init__(self, replay: Replay, begin: Begin, journal: list[Entry], claim: Claim, may_linger: bool) -> None:
        self._may_linger = may_linger
        self._begin_replay = begin
        self._journal = journal
        self._replay = replay
        self._claim = claim
        if self._replay.rules > 1:
            claim._reserve()

    async def run(self) -> None:
        """Go on until the task is handed back or lingers, or the worker drains."""
        claim = self._claim
        if self._lingering:
            self._lingering.leave()
        try:
            while claim.held:
                await self._replay.catch_up()
                try:
                    if not await self._advance():
                        return
                except (TaskCancelled, InvalidArgument, LimitExceeded) as refusal:
                    await self._recover(refusal)
        except CodeChanged as change:
            await self._stop_for_changed_code(change)
        finally:
            try:
                if self._attempts:
                    await stop(self._attempts.running.values())
                if claim.draining and claim.local.get(SPENT):  # No later append of this claim would carry it.
                    with contextlib.suppress(KernelError):
                        await self._log([], {})
            finally:
                claim._defers_cancel = False
                if Driver not in claim.local:
                    self._replay.drop()

    async def _recover(self, refusal: Exception) -> None:
        if not isinstance(refusal, TaskCancelled):
            if not self._outgoing():
                raise refusal
            await self._find_refused()
        elif self._replay.winding.cancel:
            await self._end(cut_short_by=str(refusal).rpartition(": ")[2])
        else:
            await self._claim.take()

    async def _advance(self) -> bool:
        """Make one append, or wait for a reason to. Return False if there is nothing more to do for now."""
        replay, claim, attempts = self._replay, self._claim, self._attempts
        winding, opened = replay.winding, replay.open
        ops: Collection[Op] = opened.all.values()
        is_winding = winding.cancel is not None or replay.main.done()
        if is_winding and ops:
            ops = winding.served(replay.main, ops)
            steps = [op for op in ops if isinstance(op, Step) and op.number in opened.startable]
        else:
            steps = list(opened.startable.values())
        # The worker would interrupt every step. Here it is for the replay to say which of them a cancel stops.
        claim._defers_cancel = winding.cancel is not None or opened.compensations > 0

        if attempts and (attempts.done or opened.given_up):
            await self._record(attempts)
        elif claim._cancel_heard:
            await claim.take()
        elif winding.is_cut_short:
            await self._end(cut_short_by="a second cancel ended its clean-up")
        elif self._has_too_much_news():
            await self._append()
        elif replay.unlogged and any(op.number in opened.all for op in self._outgoing()):
            await self._append()  # The function goes on from their records.
        elif replay.closing and (closing := [op for op in replay.closing if op.number in opened.all]):
            await self._close_inbox(closing[0])
        elif steps and (unknown := [step for step in steps if step.started and not step.retry_safe]):
            await self._stop_in_doubt(unknown)
        elif steps and not claim.draining:
            await self._begin(steps)
        elif attempts and attempts.running:
            await self._while_steps_run(attempts, ops if is_winding else None)
        elif not ops and is_winding:
            await self._end()
            return not claim.draining
        elif steps:
            return False
        elif ops and not is_winding and (replay.long_maps or _waits.is_wide(opened, len(replay.joins))):
            return await self._linger()
        elif ops:
            await self._append(wait=self._wait_for(ops if is_winding else None), keep=False)
        else:
            await replay.loop.poked()  # It awaits something of its own, which cannot outlive this process.
        return True

    def _outgoing(self) -> list[Op]:
        return [op for op in self._replay.unlogged.values() if isinstance(op, Outgoing)]

    def _has_news(self) -> bool:
        return bool(self._replay.unlogged or self._replay.outbox or self._claim.local.get(SPENT))

    def _has_too_much_news(self) -> bool:
        """For one append."""
        replay = self._replay
        if len(replay.unlogged) > 1 and len(self._announceable()) < len(replay.unlogged):
            return True
        return replay.outbox is not None and replay.outbox.held_back() is not None

    def _announceable(self) -> list[Op]:
        """As many of the operations that the log does not show yet as one append may carry."""
        ops: list[Op] = []
        size = 0
        for op in self._replay.unlogged.values():
            size += op.size
            if ops and (size > _MAX_BYTES or len(ops) == _MAX_RECORDS):
                break
            ops.append(op)
        return ops

    def _announcement(self, op: Op) -> Event:
        self._set_deadline(op)
        if op.alias or op.on in ("send", "cancel", "reply"):
            self._claim._reserve()
        return announcement(op, self._replay.winding.cancel is not None)

    def _set_deadline(self, op: Op) -> None:
        """The record will set it too, but the wait that needs it goes out in the same append."""
        if isinstance(op, Wait) and op.timeout is not None and not op.until:
            self._replay.open.schedule(op, deadline(op.timeout, self._claim.now()))

    async def _append(self, *events: Event, **patch: Any) -> None:
        """Append, with what the log does not show yet in front."""
        replay, winding = self._replay, self._replay.winding
        before: list[Event] = []
        ops = self._announceable() if replay.unlogged else []
        # What the function did after a send that has yet to go out may never have happened.
        through = ops[-1].number + 1 if len(ops) < len(replay.unlogged) else None
        if outbox := replay.outbox:
            before, posted = outbox.contents(through)
            patch |= posted
            if not outbox.has_only_messages_read():
                self._claim._reserve()
            if (held_back := outbox.held_back(through)) is not None:
                ops = [op for op in ops if op.number < held_back]
        if ops:
            before += map(self._announcement, ops)
            patch |= outgoing(ops, winding.cancel is not None)
        if winding.cut_off:
            over = set(patch.get("finish", ()))
            if cut_off := [step for step in winding.cut_off if step.started and str(step.number) not in over]:
                before += [finished(step, self._claim.now(), cancelled=True) for step in cut_off]
                patch["finish"] = [*patch.get("finish", ()), *(str(step.number) for step in cut_off)]
        if replay.abandoned:
            patch["withdraw"] = replay.abandoned
        await self._log([*before, *events], patch)
        if outbox:
            outbox.sent(through)
        if replay.abandoned:
            replay.abandoned = []

    async def _log(self, events: list[Event], patch: dict[str, Any]) -> None:
        first = None
        if self._replay.preamble:
            first = next((n for n, event in enumerate(events) if event.type not in _conversation.TYPES), None)
            if first is not None:
                events[first] = self._stamped(events[first])
        if spent := self._claim.local.get(SPENT):
            await self._log_with_usage(spent, events, patch)
        else:
            await self._claim.append(*events, **patch)
        if first is not None:
            self._replay.preamble = {}

    async def _log_with_usage(self, spent: list[Event], events: list[Event], patch: dict[str, Any]) -> None:
        """Usage stays for the next append if this one is refused. Threads may add to it meanwhile."""
        count = len(spent)
        try:
            await self._claim.append(*spent[:count], *events, **patch)
        except asyncio.CancelledError:
            del spent[:count]  # The append goes on.
            raise
        del spent[:count]

    def _stamped(self, event: Event) -> Event:
        return Event(event.type, event.data | self._replay.preamble) if self._replay.preamble else event

    def _wait_for(self, served: Collection[Op] | None) -> dict[str, Any] | None:
        """The wait for all that is open or, if the function is being wound up, for what is still `served`."""
        replay, opened = self._replay, self._replay.open
        for op in replay.unlogged.values():
            self._set_deadline(op)
        if served is None:
            now = self._claim.now() if opened.deadlines else None
            return (_waits.coarse if _waits.is_wide(opened, len(replay.joins)) else _waits.exact)(opened, now)
        wait = _waits.for_time(served, self._claim.now())
        if wait and replay.winding.cancel:
            self._claim._reserve()
            wait["cleanup"] = True
        return wait

    async def _linger(self) -> bool:
        """Wait with the claim kept, if there is room. The worker calls `run` again if the task is woken in time."""
        claim = self._claim
        self._lingering = self._lingering or Lingering(claim, self._drop_if_lingering)
        # A kept claim counts against its concurrency key, which the children that it waits for may share.
        has_key = self._journal[0][1].get("concurrency") is not None
        keep = self._may_linger and not (has_key or claim.draining) and self._lingering.enter()
        await self._append(wait=self._wait_for(None), keep=keep)
        if keep and claim.held:
            self._declared = None
            self._lingering.start(len(self._journal))
            claim.local[Driver] = self
        return False

    def _drop_if_lingering(self) -> None:
        if self._claim.local.get(Driver) is self:
            del self._claim.local[Driver]
            self._replay.drop()

    async def _begin(self, steps: list[Step]) -> None:
        replay = self._replay
        attempts = self._attempts = self._attempts or Attempts(self._claim, replay.rules)
        replay.open.running = attempts.running
        plain = [step for step in steps if step.on == "step"]
        if not plain:
            has_news = replay.unlogged or (replay.outbox and not replay.outbox.has_only_messages_read())
            await (self._append() if has_news else self._transact(attempts, steps[0]))
            return

        if len(plain) + len(attempts.running) > 1:
            self._claim._reserve()  # A resume may have to name one of them.
        if self._may_run_ahead(attempts, plain):
            await self._run_ahead(attempts, plain)
            return
        cleanup = replay.winding.cancel is not None
        await self._append(*map(started, plain), begin=[activity(step, cleanup) for step in plain])
        for step in plain:
            del replay.open.startable[step.number]
            attempts.start(step)
        attempts.go_live(plain)
        await asyncio.sleep(0)  # That is all that many steps need.

    def _may_run_ahead(self, attempts: Attempts, steps: list[Step]) -> bool:
        """Whether steps may run before their starts are committed. docs/architecture.md has the argument."""
        replay, claim = self._replay, self._claim
        for step in steps:
            if not step.retry_safe:
                return False
        return not (
            attempts.running
            or claim.cancelled
            or claim._is_traced  # A step's span lasts from its `begin` to its `finish`.
            or (replay.unlogged and self._outgoing())
            or (replay.outbox and replay.outbox.marks)  # Another attempt would be given other values.
            or _journal.has_lost_attempt(self._journal)
            or not claim.lease_left()
        )

    async def _run_ahead(self, attempts: Attempts, steps: list[Step]) -> None:
        """Start steps, and then log that. Those that are over by then were never in flight, for the kernel."""
        for step in steps:
            del self._replay.open.startable[step.number]
            attempts.start(step)
        await attempts.wait_a_moment()

        starts = list(map(started, steps))
        if over := _batch(attempts):
            slow = [activity(step, False) for step in steps if step.number not in over] if steps[len(over) :] else ()
            try:
                await self._append(*starts, *_joined(over), **({"begin": slow} if slow else {}))
            except (LimitExceeded, InvalidArgument):
                pass  # The usual way finds out which result it was.
            else:
                if slow:
                    attempts.go_live(steps)
                for number in over:
                    attempts.forget(number)
                return
        await self._append(*starts, begin=[activity(step, False) for step in steps])
        attempts.go_live(steps)

    async def _record(self, attempts: Attempts) -> None:
        """Commit outcomes before the function sees them: what it does next may crash the worker."""
        replay, events = self._replay, _batch(attempts)
        unwanted = []
        for number in replay.open.given_up:
            if number in attempts.running and number not in attempts.done:
                events[number] = [finished(replay.step(number), self._claim.now(), cancelled=True)]
                unwanted.append(attempts.running[number])
        replay.open.given_up.clear()
        for number in events:
            attempts.forget(number)
        if unwanted:
            await stop(unwanted)
        if not events:
            return

        try:
            await self._append(*_joined(events), finish=list(map(str, events)))
        except (LimitExceeded, InvalidArgument, TaskCancelled):
            for number, outcome in events.items():
                try:
                    await self._log(outcome, {"finish": [str(number)]})
                except (LimitExceeded, InvalidArgument) as error:
                    await self._log([attempts.unstorable(replay.step(number), error)], {"finish": [str(number)]})

    async def _transact(self, attempts: Attempts, step: Step) -> None:
        outbox = self._replay.outbox
        if failed := await attempts.transact(step, outbox.contents()[0] if outbox else [], self._stamped):
            await self._append(failed)
        elif outbox:
            outbox.sent()
        self._replay.preamble = {}

    async def _close_inbox(self, op: Op) -> None:
        """All that was accepted is in the log before the record that gives it to the function."""
        if self._has_closed_inbox:
            return await self._log([opening("InboxClosed", op, unread=self._replay.inbox.spans())], {})
        self._claim._reserve()
        await self._append(close_inbox=True)
        await self._claim.take()
        self._has_closed_inbox, self._declared = True, None
        return None

    async def _find_refused(self) -> None:
        """Announce one operation at a time. If the function has run on past one that is refused, replay it."""
        replay = self._replay
        for op in list(replay.unlogged.values()):
            await self._log_outbox(through=op.number)
            patch = outgoing([op], replay.winding.cancel is not None)
            try:
                await self._log([self._announcement(op)], patch)
            except TaskCancelled:
                return await self._claim.take()
            except (InvalidArgument, LimitExceeded) as refusal:
                if not patch:
                    raise
                self._claim._reserve()
                code = _AS_FOR_A_CLIENT.get(refusal.sqlstate, refusal.sqlstate)
                await self._log([opening("Refused", op, code=code, message=str(refusal))], {})
                if replay.first_refusal is None:
                    return await self._replay_afresh(None)
        return None

    async def _log_outbox(self, through: int) -> None:
        while outbox := self._replay.outbox:
            held_back = outbox.held_back(through)
            await self._log(*outbox.contents(through))
            outbox.sent(through)
            if held_back is None or held_back > through:
                return

    async def _replay_afresh(self, inbox: Inbox | None) -> None:
        """Steps that are running go on, and the new replay is told of them as it comes to them."""
        self._replay.drop()
        self._replay = await self._begin_replay(inbox)
        if self._attempts:
            self._replay.open.running = self._attempts.running

    async def _while_steps_run(self, attempts: Attempts, served: Collection[Op] | None) -> None:
        """Other branches' requests open, and their signals and deadlines arrive, without waiting for the steps."""
        claim = self._claim
        wait = self._wait_for(served)
        if wait and (wait != self._declared or self._has_news()):
            try:
                self._declared = wait
                return await self._append(wait=wait, keep=True)
            except TaskCancelled:  # A timeout beyond the clean-up's limit is no reason to end it now.
                if not self._replay.winding.cancel:
                    raise
        if self._has_news():
            return await self._append()
        if attempts.done:
            return None
        if not (wait or claim._defers_cancel):
            return await attempts.news()

        woken = asyncio.create_task(claim.until_woken())
        woken.add_done_callback(attempts.alert)
        try:
            await attempts.news()
        finally:
            woken.remove_done_callback(attempts.alert)
            is_woken = not woken.cancel()
        if is_woken:
            woken.result()
            await claim.take()
            self._declared = None
        return None

    async def _end(self, cut_short_by: str | None = None) -> None:
        if self._attempts:
            await stop(self._attempts.running.values())
        if self._replay.next_input and (restart := _ending.restart(self._replay)):
            await self._append(restart=restart)
            self._attempts = self._declared = None
            return await self._replay_afresh(self._replay.inbox.carried_over())
        await self._replay.inbox.read_all()
        end = _ending.ending(self._replay, cut_short_by)
        cut_off = () if end["outcome"] == "completed" else _ending.cut_off(self._replay)
        await self._append(*cut_off, end=end)
        return _ending.report(self._claim.task_id, self._replay, end)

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
        text += f" Deploy code that fits, and it will go on; or {otherwise}."
        park = {"reason": "code_changed", "text": text, "cleanup": True, "code": self._claim._code}
        return await self._claim.append(park=park)


def _batch(attempts: Attempts) -> dict[int, list[Event]]:
    """By their steps' numbers, as many outcomes as one append may carry."""
    events: dict[int, list[Event]] = {}
    total = 0
    for number, (outcome, size) in attempts.done.items():
        total += size
        if events and (total > _MAX_BYTES or len(events) == _MAX_RECORDS):
            break
        events[number] = outcome
    return events


def _joined(outcomes: dict[int, list[Event]]) -> list[Event]:
    return [event for outcome in outcomes.values() for event in outcome]
