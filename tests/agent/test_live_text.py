"""Text reaches watchers as it streams, and each of them ends with one copy."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from noeta_pg import App, Client, Event, Handler
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.running import running
from tests.support.screen import Screen
from tests.support.scripted import Scripted


@asynccontextmanager
async def watching(chat, screen=None):
    screen = screen or Screen()

    async def read():
        async for entry in chat.run.watch_transcript(chat.task_id, screen.seq):
            screen.show(entry)

    reader = asyncio.create_task(read())
    yield screen
    reader.cancel()
    await asyncio.wait([reader])


async def shows(text, *screens):
    await until_async(lambda: all(screen.text == text for screen in screens))


def chunks(db):
    return db.execute("select from noeta._chunk").rowcount


async def test_readers_who_are_early_late_or_reconnect_each_end_with_one_copy(converse, db):
    second, third = asyncio.Event(), asyncio.Event()
    chat = await converse(Scripted(["One ", second, "two ", third, "three."]), None)
    async with watching(chat) as early:
        await chat.say("count")
        async with watching(chat) as away:
            await shows("One ", early, away)
        second.set()
        async with watching(chat) as late:
            await shows("One two ", early, late)
            third.set()
            await chat.turns()
            async with watching(chat, away):
                await until_async(lambda: early.turns == late.turns == away.turns == 1)
    assert early.text == late.text == away.text == "One two three."
    await until_async(lambda: not chunks(db))


async def test_a_watcher_in_plain_sql_is_notified_of_new_text(converse, db):
    gate = asyncio.Event()
    chat = await converse(Scripted(["One ", gate, "two", asyncio.Event()]))
    await chat.shows_live("One ")
    channel = db.execute("select noeta.watch('t') as channel").fetchone()["channel"]
    db.execute(f'listen "{channel}"')

    gate.set()
    await until_async(lambda: list(db.notifies(timeout=0)))
    assert await chat.texts("live") == ["One two"]


async def test_tokens_are_coalesced_and_are_no_events(converse, db):
    gate = asyncio.Event()
    chat = await converse(Scripted([*["word "] * 1000, gate]))
    await chat.shows_live("word " * 1000)
    assert chunks(db) < 500
    assert (await chat.run.types("t"))[-1] == "ModelCalled"


@pytest.mark.parametrize("cause", ["provider", "claim"])
async def test_the_text_of_an_attempt_that_failed_is_taken_back(converse, db, cause):
    clock, fail, go_on = ShiftedClock(db), asyncio.Event(), asyncio.Event()
    model = Scripted(lambda _: ["Wrong", fail, ConnectionError()] if len(model.saw) == 1 else [go_on, "Right."])
    chat = await converse(model, backoff=0.01)
    async with watching(chat) as screen:
        await shows("Wrong", screen)
        if cause == "claim":
            clock.jump(minutes=2)  # Past the lease, but not the watch.
        else:
            fail.set()
        await shows("", screen)
        go_on.set()
        await until_async(lambda: screen.turns)
    assert screen.text == "Right."
    await until_async(lambda: not chunks(db))


async def test_a_stopped_reply_stays_once_and_a_sync_reader_follows_to_the_end(converse, dsn):
    chat = await converse(Scripted(["So far", asyncio.Event()]))
    screen = Screen()
    with Client(dsn) as client:
        reader = asyncio.create_task(asyncio.to_thread(lambda: [*map(screen.show, client.watch_transcript("t"))]))
        await shows("So far", screen)
        await chat.run.cancel("t")
        await asyncio.wait_for(reader, 20)
    assert (screen.text, screen.turns) == ("So far", 1)


async def test_awkward_text_streams_as_it_will_be_logged(converse):
    second, third = asyncio.Event(), asyncio.Event()
    chat = await converse(Scripted(["a\0'; --\ud83d", second, "\ude00", "é" * 1_200_000, third]))
    await chat.shows_live("a\ufffd'; --")
    second.set()
    await chat.shows_live("a\ufffd'; --😀" + "é" * 1_200_000)


class Streams(Handler):
    """Runs a function of the claim, and then holds on to it."""

    def __init__(self, kind, function):
        self.kind, self._function = kind, function

    def initial(self):
        return None

    def fold(self, state, event):
        return None

    async def step(self, state, claim):
        await claim.append(Event("Began"), begin=[{"id": "reply"}])
        await self._function(claim)
        await asyncio.Event().wait()


async def live(run, task_id, text):
    async def check():
        return [entry.text for entry in await run.transcript(task_id)] == [text]

    await until_async(check)


async def test_a_handlers_mistakes_cost_no_other_text(dsn):
    async def careless(claim):
        claim.stream("", "no such id")
        claim.stream("reply", "kept")

    async def wrong(claim):
        claim.stream("reply", None)

    app = App()
    app.add(Streams("careless", careless))
    app.add(Streams("wrong", wrong))
    async with running(app, dsn) as run:
        task = await run.task_once(await run.start("wrong"), lambda task: task.status == "ended")
        assert task.error["type"] == "TypeError"
        await live(run, await run.start("careless"), "kept")


async def test_an_activity_that_begins_again_starts_its_text_again(dsn):
    async def twice(claim):
        claim.stream("reply", "first")
        await live(claim.client, claim.task_id, "first")
        await claim.append(begin=[{"id": "reply"}], finish=["reply"])
        claim.stream("reply", "second")

    app = App()
    app.add(Streams("twice", twice))
    async with running(app, dsn) as run:
        await live(run, await run.start("twice"), "second")
