"""The senders. A story starts one task, sends to it, keeps a receipt for each item, and waits for its end."""

import asyncio
import itertools
from dataclasses import dataclass, field
from random import Random

import psycopg

from noeta_pg import TaskEnded

AT_ONCE = 24


@dataclass
class Story:
    task_id: str
    kind: str
    #: (inbox seq, dedupe key, item) for each delivery that Postgres acknowledged.
    receipts: list = field(default_factory=list)
    cancelled_early: bool = False
    over: bool = False


async def persist(call, *arguments, **keywords):
    """Repeat a call until the database answers. Every call here is safe to repeat."""
    while True:
        try:
            return await call(*arguments, **keywords)
        except psycopg.OperationalError:
            await asyncio.sleep(0.1)


class Stories:
    def __init__(self, seed, client):
        self.told = []
        self.deliveries = 0
        self.winding_down = False
        self._seed, self._client = seed, client
        self._numbers = itertools.count(1)

    async def run(self):
        async def sender():
            while not self.winding_down:
                await self._tell(next(self._numbers))

        await asyncio.gather(*(sender() for _ in range(AT_ONCE)))

    async def _tell(self, number):
        dice = Random(f"{self._seed} {number}")
        kind = ["order", "tally", "clerk", "plain", "order", "tally"][number % 6]
        self.told.append(story := Story(f"{kind}-{number}", kind))
        sending = asyncio.ensure_future(getattr(self, f"_{kind}")(story, dice))
        try:
            if dice.random() < 0.15:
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

    async def _start(self, story, input=None):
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
