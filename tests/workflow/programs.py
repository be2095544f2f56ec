"""Random asyncio programs, each a function of its seed. Run as a script, this replays logs and prints their traces."""

import asyncio
import contextlib
import itertools
import json
import random
import sys
from collections import defaultdict

import anyio

from noeta_pg import Event, current_step
from noeta_pg.workflow import Context, _journal
from noeta_pg.workflow._inbox import Inbox
from noeta_pg.workflow._replay import Replay
from noeta_pg.workflow._stored import Stored
from noeta_pg.workflow._values import Values


class Outage(Exception):
    pass


#: By task: the number and key of each call of `price`, and which call below 1000 (the rest are clean-up) fails.
calls, outages = defaultdict(list), {}


async def price(number):
    step = current_step()
    calls[step.task_id].append((number, step.idempotency_key))
    if number < 1000 and outages.get(step.task_id) == sum(each < 1000 for each, _ in calls[step.task_id]) - 1:
        raise Outage
    await asyncio.sleep(number % 3 / 1000)
    return f"price of {number}"


async def refuse(number):
    raise LookupError(number)


async def echo(ctx, number):
    return number


class Program:
    """`trace` has all that it has seen, in order. Every step has the same name."""

    def __init__(self, ctx, seed):
        self.ctx, self.trace = ctx, []
        self.lock = asyncio.Semaphore(2)
        dice, numbers = random.Random(seed), itertools.count()
        parts = [(self.grow(dice, numbers, 2), (self.sleep, next(numbers))) for _ in range(2)]
        self.tree = self.in_turn, [node for part in parts for node in part]

    def grow(self, dice, numbers, depth):
        leaves = [self.step, self.step, self.closure, self.failure, self.sleep, self.signal, self.locked, self.pages]
        leaves += [self.marks, self.marks, self.child, self.map, self.send]
        forks = [self.in_turn, self.gather, self.as_completed, self.wait_all, self.wait_each, self.group, self.any_io]
        if depth == 0 or (depth < 2 and dice.random() < 0.4):
            return dice.choice(leaves), next(numbers)
        return dice.choice(forks), [self.grow(dice, numbers, depth - 1) for _ in range(dice.randint(2, 4))]

    async def run(self, node):
        method, argument = node
        result = await method(argument)
        self.trace.append([method.__name__, result, asyncio.get_running_loop().time()])
        self.ctx.conversation.add_reply(f"{method.__name__} {result}")
        return result

    async def step(self, number):
        assert await self.ctx.step("price", price, number, retry_safe=True) == f"price of {number}"
        return [number]

    async def closure(self, number):
        assert await self.ctx.step("price", lambda: price(number)) == f"price of {number}"
        return [number]

    async def failure(self, number):
        try:
            await self.ctx.step("price", refuse, number)
        except LookupError as error:
            return await self.step(error.args[0])

    async def sleep(self, number):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.ctx.signal("never"), number % 3 / 1000 + 0.001)
        return [number]

    async def signal(self, number):
        self.trace.append(["heard", await self.ctx.signal("ab"[number % 2]), 0])
        return [number]

    async def marks(self, number):
        drawn = [str(self.ctx.uuid()), self.ctx.now().isoformat(), self.ctx.patched("ab"[number % 2])]
        self.ctx.publish(number=number)
        self.ctx.notify("drawn")
        self.trace.append(["drawn", drawn, 0])
        return await self.step(number)

    async def child(self, number):
        return [await self.ctx.join(await self.ctx.spawn("echo", number))]

    async def map(self, number):
        return await self.ctx.map("echo", [number, number + 3000, number], window=2)

    async def send(self, number):
        await self.ctx.send(self.ctx.task_id, f"own {number}", number)
        return [(await self.ctx.receive(f"own {number}", "never"))[1]]

    async def locked(self, number):
        async with self.lock:
            return await self.step(number)

    async def pages(self, number):
        closed = asyncio.Event()

        async def read():
            try:
                while True:
                    yield await self.step(number)
            finally:
                await self.closure(number + 1000)
                closed.set()

        async for page in read():  # noqa: B007
            break
        await closed.wait()
        return page

    async def in_turn(self, nodes):
        return [number for node in nodes for number in await self.run(node)]

    async def gather(self, nodes):
        return [number for result in await asyncio.gather(*map(self.run, nodes)) for number in result]

    async def as_completed(self, nodes):
        return [number for each in asyncio.as_completed([*map(self.run, nodes)]) for number in await each]

    async def wait_all(self, nodes):
        done, _ = await asyncio.wait({asyncio.create_task(self.run(node)) for node in nodes})
        return [number for task in done for number in await self.step(task.result()[0]) + task.result()[1:]]

    async def wait_each(self, nodes):
        pending, results = [asyncio.gather(self.run(node)) for node in nodes], []
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for [[first, *rest]] in (future.result() for future in done):
                results += await self.closure(first) + rest
        return results

    async def group(self, nodes):
        async def hold(number):
            try:
                await self.ctx.signal("never")
            finally:
                await self.step(2000 + number)

        try:
            async with asyncio.TaskGroup() as group:  # It cancels its tasks in the order of a set.
                for number in range(3):
                    group.create_task(hold(number))
                results = await self.gather(nodes)
                raise LookupError
        except* LookupError:
            pass
        return results

    async def any_io(self, nodes):
        results = []

        async def add(node):
            results.extend(await self.run(node))

        async with anyio.create_task_group() as group:
            for node in nodes:
                group.start_soon(add, node)
        with anyio.move_on_after(0.002):
            await self.ctx.signal("never")
        return results


async def program(ctx, input, made=None):
    """With `stay`, a step stays in flight until the end, so the task never leaves its worker and is never replayed."""
    (made if made is not None else []).append(this := Program(ctx, input["seed"]))
    if input["stay"]:
        staying = asyncio.create_task(ctx.step("stay", asyncio.Event().wait, retry_safe=True))
    numbers = await this.run(this.tree)
    if input["stay"]:
        staying.cancel()
    return {"numbers": sorted(numbers), "trace": this.trace}


async def replayed(task_id, events):
    """The trace of a replay of these events."""
    journal, made = [], []
    for type, data in events:
        _journal.extend(journal, Event(type, data))
    replay = Replay(journal, str, Inbox())
    ctx = Context(replay, task_id, Values(replay, Stored(task_id, None), False), None)
    replay.start(program(ctx, replay.input(), made))
    try:
        await replay.catch_up()
        return list(made[0].trace)
    finally:
        replay.drop()


if __name__ == "__main__":
    json.dump([asyncio.run(replayed(*log)) for log in json.load(sys.stdin)], sys.stdout)
