"""The senders. A story starts one task, sends to it, keeps a receipt for each item, and waits for its end."""

import asyncio
import contextlib
import itertools
import traceback
from dataclasses import dataclass, field
from random import Random

import psycopg

from noeta_pg import TaskEnded
from tests.chaos import ledger
from tests.chaos.tales.tale import persist

KINDS = ["order", "tally", "clerk", "plain", "till", "refund", "order", "tally", "relay"]
#: A cancel at any moment would leave these with no known result to check.
NEVER_CANCELLED = ("refund", "relay")

_RETRY = """
select noeta.retry(id) from cast(%s as text) id
where not exists (select from noeta.events where task_id = %s and type = 'TaskRetried')
"""
_REPLIES = """
select data -> 'value' from noeta.events where task_id = %s and type = 'Replied' and (data ->> 'to')::bigint = %s
"""
_FORK = """
select noeta.fork(task_id, min(seq), task_id || '-fork') from noeta.events
where task_id = %s and type = 'StepStarted' and data ->> 'name' = 'repay' group by task_id
"""


@dataclass
class Story:
    task_id: str
    kind: str
    #: (inbox seq, dedupe key, item) for each delivery that Postgres acknowledged.
    receipts: list = field(default_factory=list)
    cancelled_early: bool = False
    over: bool = False
    input: object = None
    #: What its call got back.
    replies: list | None = None


class Stories:
    def __init__(self, seed, senders_line, tellers_line, folder):
        self.told, self.tales = [], []
        #: (name, traceback) of each that its sender could not tell to the end.
        self.mishaps = []
        self.deliveries = self.finished = 0
        self.winding_down = False
        self._seed, self._folder, self._tellers_line = seed, folder, tellers_line
        self._client, self._sql = senders_line.client, senders_line.sql

    async def run(self, senders, tales):
        """Half of the senders tell the tales in turn. The first telling of each begins at once."""
        numbers, turns = itertools.count(1), enumerate(itertools.cycle(tales))
        tellers = senders // 2 if tales else 0

        async def sender():
            while not self.winding_down:
                await self._guarded(number := next(numbers), self._tell(number))

        async def tell_a_tale():
            number, kind = next(turns)
            tale = kind(number, self._tellers_line, Random(f"{self._seed} tale {number}"), self._folder)
            self.tales.append(tale)
            await self._guarded(tale.name, tale.run())

        async def teller():
            while not self.winding_down:
                await tell_a_tale()

        firsts = [tell_a_tale() for _ in tales]
        await asyncio.gather(*firsts, *(teller() if n < tellers else sender() for n in range(senders)))

    async def _guarded(self, name, telling):
        """An error is a finding, and must not cost a long run all its others."""
        try:
            await telling
        except Exception:
            self.mishaps.append((str(name), traceback.format_exc()))
        self.finished += 1

    async def _tell(self, number):
        dice = Random(f"{self._seed} {number}")
        kind = KINDS[number % len(KINDS)]
        self.told.append(story := Story(f"{kind}-{number}", kind))
        sending = asyncio.ensure_future(getattr(self, f"_{kind}")(story, dice))
        try:
            if kind not in NEVER_CANCELLED and number > len(KINDS) and dice.random() < 0.15:
                await asyncio.wait([sending], timeout=dice.uniform(0.5, 3))
                await self._until(story, lambda task: True)
                story.cancelled_early = True
                await persist(self._client.cancel, story.task_id)
            await sending
        except TaskEnded:
            assert story.cancelled_early or (await persist(self._client.task, story.task_id)).outcome == "failed"
        finally:
            sending.cancel()
        await self._until(story, lambda task: False)
        story.over = True

    async def _order(self, story, dice):
        await self._start(story, lines := dice.randint(3, 12))
        for line in range(lines):
            await asyncio.sleep(dice.uniform(0, 0.04))
            await self._send(story, {"type": "External", "name": "line", "data": line})

    async def _tally(self, story, dice):
        await self._start(story, count := dice.randint(50, 400))
        items = [{"type": "External", "name": "add", "data": n} for n in range(count)]
        while items:
            size = dice.choice([1, 1, 1, 5, 20])
            batch, items = items[:size], items[size:]
            await asyncio.sleep(dice.uniform(0, 0.1))
            await self._send(story, *batch, wake=not items or dice.random() < 0.8)

    async def _plain(self, story, dice):
        await self._start(story)
        for n in range(dice.randint(30, 70)):
            await asyncio.sleep(dice.uniform(0, 0.3))
            await self._send(story, {"type": "External", "name": "print", "data": n})
        await self._send(story, {"type": "External", "name": "close", "data": None})

    async def _clerk(self, story, dice):
        await self._start(story)
        for n in range(dice.randint(2, 5)):
            await asyncio.sleep(dice.uniform(0, 0.4))
            word = dice.choice(["pay", "pay", "delegate", "job", "job", "later", "chat"])
            await self._send(
                story, {"type": "Say", "message": f"{n} {word}", "when": dice.choice(["now", "next_turn"])}
            )
            if dice.random() < 0.1:
                await self._send(story, {"type": "Cancel", "reason": None, "turn_only": True})
        await self._until(story, _is_idle)
        await persist(self._client.cancel, story.task_id)

    async def _till(self, story, dice):
        await self._start(story, [])
        seq = None
        with contextlib.suppress(TaskEnded):  # It closes its inbox at some point after the call.
            for n in range(60):
                await asyncio.sleep(dice.uniform(0, 0.04))
                await self._send(story, {"type": "External", "name": "coin", "data": n})
                if n == 16:
                    seq = await persist(self._client.signal, story.task_id, "count", None, "call")
        await self._until(story, lambda task: False)
        story.replies = [value for (value,) in await self._sql(_REPLIES, story.task_id, seq)]

    async def _refund(self, story, dice):
        await self._start(story, lines := dice.randint(2, 5))
        await self._send(story, *({"type": "External", "name": "line", "data": n} for n in range(lines)))
        await self._until(story, lambda task: False)
        ledger.open_for(self._folder, story.task_id)
        with contextlib.suppress(psycopg.errors.InvalidParameterValue):  # An attempt that was cut off got there first.
            await self._sql(_RETRY, story.task_id, story.task_id)
        await self._until(story, lambda task: False)
        await self._sql(_FORK, story.task_id)
        await self._until(Story(f"{story.task_id}-fork", story.kind), lambda task: False)

    async def _relay(self, story, dice):
        await self._start(story, dice.randint(3, 6))
        await self._until(story, lambda task: False)
        await self._until(Story(f"{story.task_id}-sink", "sink"), lambda task: False)

    async def _start(self, story, input=None):
        story.input = input
        await persist(self._client.start, story.kind, input, story.task_id)

    async def _send(self, story, *items, wake=True):
        batch = [
            {"task_id": story.task_id, "item": item, "dedupe_key": f"sent {len(story.receipts) + n}", "wake": wake}
            for n, item in enumerate(items)
        ]
        if story.kind == "order":  # These share their statements with other stories' signals.
            [item], key = items, batch[0]["dedupe_key"]
            seqs = [await persist(self._client.signal, story.task_id, item["name"], item["data"], key)]
        else:
            seqs = [made.seq for made in await persist(self._client.deliver_many, batch)]
        for sent, seq in zip(batch, seqs, strict=True):
            story.receipts.append((seq, sent["dedupe_key"], sent["item"]))
        self.deliveries += len(batch)

    async def _until(self, story, condition):
        """Wait for that, or for the task's end."""
        while True:
            tasks = await persist(self._client.tasks, tree=story.task_id)
            root = next((task for task in tasks if task.task_id == story.task_id), None)
            if root and (condition(root) or all(task.status == "ended" for task in tasks)):
                return
            await asyncio.sleep(0.4)


def _is_idle(task):
    asleep = task.status == "waiting" and not (task.holder or task.ready_at)
    return asleep and task.wait["on"] == "input" and task.inbox_read_seq == task.inbox_seq
