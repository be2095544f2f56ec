"""What the suite's tests stand on: a rig's agent on a worker, one of its tasks, and scripts that several need."""

import asyncio

from noeta_pg import App, AsyncClient
from tests.frameworks.rig import Model, Spec, Tool
from tests.support import until_async
from tests.support.running import running


def echo(seen):
    return f"You said: {seen[-1].text}"


def calling(*calls):
    """A script that makes the calls at "go", says "Done." at their results, and echoes any other message."""

    def script(seen):
        if seen[-1].role == "result":
            return "Done."
        return list(calls) if seen[-1].text == "go" else echo(seen)

    return script


def forever():
    return asyncio.Event()


def words(seen):
    return [(part.role, part.text) for part in seen]


def results(seen):
    return [part.text for part in seen if part.role == "result"]


class Till:
    """Has a tool with an effect, `pay`. Its payments of `hangs_at` take effect, and then wait for `released`."""

    def __init__(self, hangs_at=None):
        self.paid = []
        self.released = asyncio.Event()
        self._hangs_at = hangs_at

    async def pay(self, amount: int):
        """Pay a customer."""
        self.paid.append(amount)
        if amount == self._hangs_at:
            await self.released.wait()
        return f"paid {amount}"

    def tool(self, **options):
        return Tool(self.pay, **options)


class Stage:
    def __init__(self, rig, dsn, stack):
        self._rig, self._dsn, self._stack = rig, dsn, stack
        self.client = None

    def build(self, script, *tools, kind="agent", **options):
        self.model = Model(script)
        return self._rig.build(Spec(kind, self.model, tools, **options))

    async def serve(self, *handlers):
        """Start a worker, in place of any before it."""
        await self._stack.aclose()
        app = App()
        for handler in handlers:
            app.add(handler)
        self.client = await self._stack.enter_async_context(running(app, self._dsn))

    async def start(self, input=None, kind="agent", **options):
        return Chat(self, await self.client.start(kind, input, **options))

    async def chat(self, script, *tools, **options):
        """Serve an agent, and return a task of it that has had no message yet."""
        await self.serve(self.build(script, *tools, **options))
        return await self.start()


class Chat:
    def __init__(self, stage, task_id):
        self._stage, self.id = stage, task_id

    @property
    def _client(self):
        return self._stage.client

    async def say(self, text, **options):
        return await self._client.say(self.id, text, **options)

    async def turn(self, text, **options):
        """Say something, and return the answer."""
        before = len(await self.entries("turn_end"))
        await self.say(text, **options)
        assert (await self.endings(before + 1))[-1] == "answered", await self.entries("turn_end")
        return (await self.texts("assistant"))[-1]

    async def endings(self, count=1):
        """The outcomes of the transcript's turns, once there are `count`."""

        async def ended():
            task = await self._client.task(self.id)
            found = [entry.data["outcome"] for entry in await self.entries("turn_end")]
            assert len(found) >= count or task.status != "ended", task
            return len(found) >= count and found

        return await until_async(ended)

    async def rests(self):
        """The task, once it waits with nothing unread."""
        return await self._client.task_once(
            self.id, lambda task: task.status == "waiting" and task.inbox_read_seq == task.inbox_seq
        )

    async def requests(self):
        """Those that are open, once it rests."""
        await self.rests()
        return await AsyncClient.requests(self._client, tree=self.id)

    async def answer(self, decision=None, **options):
        [request] = await self.requests()
        await self._client.answer(request.task_id, request.request_id, decision, **options)
        return request

    async def entries(self, *roles):
        return [entry for entry in await self._client.transcript(self.id) if entry.role in roles]

    async def texts(self, *roles):
        return [entry.text for entry in await self.entries(*roles)]

    async def said(self):
        """The messages, and the replies that have text."""
        return [text for text in await self.texts("user", "assistant") if text]

    async def outcomes(self):
        return [entry.data["outcome"] for entry in await self.entries("tool")]

    async def live(self):
        return (await self._client.transcript(self.id, last=1, pending=True))[-1]

    async def shows(self, text):
        """The live entry, once it has this text."""

        async def shown():
            live = await self.live()
            return live.text == text and live

        return await until_async(shown)
