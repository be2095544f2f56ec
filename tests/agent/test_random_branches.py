"""As test_random.py, with deps, files, parallel and edited calls, named stops, limits and going back as well."""

import asyncio
import contextlib
import itertools
import os
import random
from collections import Counter

import pytest
from pydantic_ai import BinaryContent
from pydantic_ai.exceptions import ModelHTTPError

from noeta_pg import App, AsyncClient, Attachment, InvalidArgument, NoSuchRequest, Worker
from noeta_pg.agent import Agent, Plugin, ask, tool
from noeta_pg.agent.plugins import Budget, Compaction, RateLimit
from tests.support import until_async
from tests.support.scripted import Scripted, call

SECRET = "sk-0123456789"
LEFT_OUT = "[Left out, because it could not be sent]"
HISTORY = [{"role": "user", "text": "say before"}, {"role": "assistant", "text": "Before."}]
MOVES = {"say": 6, "answer": 10, "stop": 1, "stop_turn": 2, "rewind": 1.5, "retry": 3, "fork": 0.5, "replace": 1}


class Counting(Plugin):
    """Tells the model how many results it has folded, which must go back with the conversation."""

    def initial(self):
        return 0

    def fold(self, state, event):
        return state + (event.type == "ToolFinished")

    async def before_model(self, ctx, call):
        call.instructions += f" {ctx.state}"


def restless_agent(seed, paid, compacts):
    claims, requests = itertools.count(), itertools.count()

    async def deps(ctx):
        if next(claims) % 7 == 6:
            raise ConnectionError("the vault is away")
        return {"api_key": SECRET, "tenant": ctx.tenant}

    @tool(retry_safe=True, parallel=True)
    async def draw():
        await asyncio.sleep(0.005)
        return Attachment(b"a drawing", "image/png")

    @tool(approval=True, parallel=True)
    async def pay(ctx, amount: int = 80):
        paid.append((ctx.task_id, ctx.call_id, ctx.idempotency_key, amount))
        await asyncio.sleep(0.01)

    @tool(retry_safe=True)
    async def leak(ctx):
        raise ConnectionError(f"cannot reach /?api_key={ctx.deps['api_key']}")

    async def question():
        return ask("Which?")

    def reply(saw):
        if ("user", "say poison") in saw:
            return ModelHTTPError(400, "scripted", "refused")
        if next(requests) % 11 == 10:
            return ModelHTTPError(429, "scripted", headers={"retry-after": "0.02"})
        if ("user", "say last") in saw:
            return "Done."
        dice = random.Random(f"{seed} {len(saw)}")
        count = dice.choice([0, 0, 0, 0, 1] if saw[-1][0] == "result" else [0, 1, 2, 4])
        names = dice.choices(["draw", "pay", "leak", "question"], [3, 4, 1, 1], k=count)
        return [Scripted.thinking("Hm."), "Well. ", *map(call, names)]

    plugins = [Counting(), Budget(tokens=10**9, scope="tenant"), RateLimit(requests=1000, per=1)]
    return Agent(
        "restless",
        model=Scripted(reply, name="gpt-4o"),
        instructions=lambda ctx: f"{ctx.task_id} {ctx.deps['tenant']}",
        deps=deps,
        tools=[draw, pay, leak, question],
        plugins=[*plugins, Compaction(300, model=Scripted("A summary."))] if compacts else plugins,
        backoff=0.01,
    )


class People:
    def __init__(self, client, seed):
        self.client, self.dice = client, random.Random(seed)
        self.tasks, self.said, self.allowed, self.made = ["t"], [], {}, Counter()

    async def move(self, name, task=None):
        with contextlib.suppress(NoSuchRequest):
            await getattr(self, name)(task or self.dice.choice(self.tasks))

    async def say(self, task):
        text = "say poison" if self.dice.random() < 0.1 else f"say {len(self.said)}"
        files = [Attachment(text.encode(), "application/pdf")] if len(self.said) % 3 == 1 else []
        timing = self.dice.choice(["now", "next_turn"])
        self.said.append((task, await self.client.say(task, text, timing, attachments=files)))

    async def answer(self, task):
        for request in await self.client.requests(task):
            if request.kind == "question":
                await self.client.answer(task, request.request_id, data="This.")
                continue
            amount = self.dice.choice([80, 80, 5, 7, None])
            data = {"arguments": {"amount": amount}} if amount else None
            if (await self.client.answer(task, request.request_id, "allow" if amount else "deny", data=data)).won:
                self.allowed[task, request.request_id] = amount

    async def stop(self, task):
        await self.client.stop_turn(task)

    async def stop_turn(self, _):
        for task, seq in self.said[-3:][:1] * 2:  # A double click.
            await self.client.stop_turn(task, seq)

    async def rewind(self, task):
        if seq := await self._an_entry(task):
            await self.client.rewind(task, seq)
            self.made["rewind"] += 1

    async def retry(self, task):
        with contextlib.suppress(InvalidArgument):  # Its turn is running, or has its answer.
            await self.client.retry(task)
            self.made["retry"] += 1

    async def fork(self, task):
        if seq := await self._an_entry(task):
            self.tasks.append(await self.client.fork(task, seq, f"fork-{len(self.tasks)}"))

    async def _an_entry(self, task):
        seqs = [entry.seq for entry in await self.client.transcript(task) if entry.role in ("user", "assistant")]
        return self.dice.choice(seqs[-4:]) if seqs else None

    async def settle(self, task):
        async def is_at_rest():
            await self.move("answer", task)
            row = await self.client.task(task)
            assert row.status != "ended", row
            if row.stopped and row.status == "waiting":
                await self.client.say(task, "say go on", "now")
            return row.status == "waiting" and row.wait == {"on": "input"} and row.inbox_read_seq == row.inbox_seq

        await until_async(is_at_rest)


def text_of(content):
    """A message's text. The file that goes with it must have that text as its bytes."""
    if isinstance(content, str):
        return content
    text, file = content
    assert isinstance(file, BinaryContent)
    assert file.data == text.encode()
    return text


@pytest.mark.parametrize("seed", range(2 * int(os.environ.get("NOETA_EFFORT", 1))))
async def test_the_model_the_transcript_a_watcher_and_the_books_agree_whatever_people_do(dsn, db, seed):
    paid, watched, app = [], [], App()
    agent = app.add(restless_agent(seed, paid, compacts=seed % 2))

    async def watch():
        async for entry in client.watch_transcript("t"):
            if entry.role == "rewind":
                watched[:] = [kept for kept in watched if kept.seq < entry.data["before_seq"]]
            elif entry.seq:
                watched.append(entry)

    async def watcher_agrees():
        return watched == await client.transcript("t")

    async with AsyncClient(dsn) as client, contextlib.AsyncExitStack() as worker:
        await client.start(agent, None, "t", options={"tenant": "acme", "history": HISTORY})
        people, watching = People(client, seed), asyncio.create_task(watch())
        moves = random.Random(seed).choices(list(MOVES), list(MOVES.values()), k=110)
        for number, move in enumerate(["replace", *moves]):
            if move == "replace":
                await worker.aclose()
                await worker.enter_async_context(Worker(app, dsn, poll=60, lease=90, grace=0))
            else:
                await people.move(move)
            await asyncio.sleep(number % 4 * 0.01)

        for task in people.tasks:
            await people.settle(task)
        for task in people.tasks:
            await client.say(task, "say last")
            await people.settle(task)
            *before, last_reply, end = transcript = [e for e in await client.transcript(task) if e.role != "notice"]
            end, last_reply = (last_reply, before.pop()) if end.role == "summary" else (end, last_reply)
            assert (last_reply.text, end.data["outcome"]) == ("Done.", "answered")

            calls = [one["call_id"] for entry in transcript if entry.role == "assistant" for one in entry.data["calls"]]
            results = [entry.data["call_id"] for entry in transcript if entry.role == "tool"]
            assert sorted(calls) == sorted(results)
            failures = [e.data["error"] for e in transcript if e.role == "turn_end" and e.data["error"]]
            assert all("refused" in error["message"] and "traceback" not in error for error in failures), failures

            # The last request: its tenant, its plugin's state, and its messages back to any summary.
            assert agent.model.requests[-1][1].instructions == f"{task} acme {len(results)}"
            shown = [text_of(content) for role, content in agent.model.saw[-1] if role == "user"]
            shown = [text for text in shown if not text.startswith("[A summary")]
            listed = [entry.text for entry in transcript if entry.role == "user"]
            assert len(shown) == len(listed) or (seed % 2 and shown)
            assert all(a in (b, LEFT_OUT) for a, b in zip(reversed(shown), reversed(listed), strict=False))

            replies = [event.data for event in await client.events(task) if event.type == "ModelReplied"]
            ids = [part["call_id"] for reply in replies for part in reply["parts"] if part["type"] == "call"]
            assert len(ids) == len(set(ids))

        await until_async(watcher_agrees)
        watching.cancel()
        await worker.aclose()
        spent = await client.spent(tenant="acme")

    assert people.made["rewind"]
    assert len({key for _, _, key, _ in paid}) == len(paid)
    assert all(people.allowed[task, call_id] == amount for task, call_id, _, amount in paid)
    books = db.execute("select sum(input_tokens + output_tokens) as tokens, sum(cost) as cost from noeta.model_calls")
    assert {key: float(value) for key, value in books.fetchone().items()} == pytest.approx(spent)
    assert not db.execute("select from noeta.events where strpos(data::text, %s) > 0", [SECRET]).rowcount
    assert not db.execute("select * from noeta.check()").fetchall()
