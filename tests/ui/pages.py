"""A server and a worker in the test's own loop, and tabs that talk to them from Node."""

import asyncio
import itertools
import json
import socket
import subprocess
import threading
from concurrent.futures import Future

import httpx2 as httpx
import uvicorn

from noeta_pg import App, AsyncClient, Worker
from noeta_pg.console import create_app


class Browser:
    """One process of tabs.js."""

    def __init__(self, folder):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(["node", "tabs.js"], cwd=folder, encoding="utf-8", **pipes)
        self._calls = {}
        self.numbers = itertools.count()
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def call(self, tab, method, *args):
        """The call is made at once. Await what it returns for the tab's state when the call is over."""
        self._calls[call := next(self.numbers)] = future = Future()
        future.set_running_or_notify_cancel()
        print(json.dumps({"call": call, "tab": tab, "method": method, "args": args}), file=self._process.stdin)
        self._process.stdin.flush()
        return asyncio.wrap_future(future)

    def close(self):
        self._process.stdin.close()
        self._reader.join()
        self._process.stdout.close()
        self._process.wait()

    def _read(self):
        for line in self._process.stdout:
            reply = json.loads(line)
            if "error" in reply:
                self._calls.pop(reply["call"]).set_exception(RuntimeError(reply["error"]))
            else:
                self._calls.pop(reply["call"]).set_result(reply["value"])


class Tab:
    """What a person does in a chat, whatever its protocol."""

    def __init__(self, site, kind, id, headers):
        self._site, self._number = site, next(site.browser.numbers)
        self._path = f"/api/chat/{kind}/{id}"
        self.call("open", self.route, {"url": f"{site.url}/api/{self.route}/{kind}", "id": id, "headers": headers})

    def call(self, method, *args):
        return self._site.browser.call(self._number, method, *args)

    async def messages(self):
        return (await self.call("look"))["messages"]

    async def shows(self):
        """Each thing on the page, as a pair."""
        return [pair for message in await self.messages() for pair in self._pairs(message)]

    async def until(self, *expected):
        """Wait until the page ends with these."""
        for _ in range(1000):
            if (shown := await self.shows())[-len(expected) :] == list(expected):
                return
            await asyncio.sleep(0.02)
        raise AssertionError(f"it shows {shown}")

    async def press_stop(self):
        (await self._site.http.post(f"{self._path}/stop")).raise_for_status()


class AiSdkTab(Tab):
    route = "chat"

    def send(self, text, *files):
        parts = [{"type": "file", "mediaType": "text/plain", "filename": name, "url": url} for name, url in files]
        return self.call("sendMessage", {"text": text, "files": parts})

    async def reload(self):
        await self.call("load")
        return await self.call("resumeStream")

    def close(self):
        return self.call("stop")

    async def edit(self, place, text):
        return await self.call("sendMessage", {"text": text, "messageId": (await self.messages())[place]["id"]})

    def regenerate(self):
        return self.call("regenerate")

    async def requests(self):
        parts = [part for message in await self.messages() for part in message["parts"]]
        asking = [p for p in parts if p.get("state") == "approval-requested" or p["type"] == "data-question"]
        return [part.get("approval", part)["id"] for part in asking]

    async def answer(self, answer):
        requests = await self.requests()
        assert requests
        if not isinstance(answer, dict) or "editedArgs" in answer:
            return await self.call("sendMessage", None, {"body": {"answers": dict.fromkeys(requests, answer)}})
        for request in requests:
            await self.call("addToolApprovalResponse", {"id": request, **answer})
        while (state := await self.call("look"))["status"] in ("submitted", "streaming"):
            await asyncio.sleep(0.02)
        return state

    async def error(self):
        return (await self.call("look"))["error"]

    def _pairs(self, message):
        for part in message["parts"]:
            if part["type"] in ("text", "reasoning"):
                yield message["role"] if part["type"] == "text" else "thinking", part["text"]
            elif part["type"] == "file":
                yield "file", part["mediaType"]
            elif part["type"].startswith("tool-"):
                yield part["type"].removeprefix("tool-"), part["input"]
                if part["state"].startswith("output-"):
                    yield "result", part.get("output", "denied" if "denied" in part["state"] else "failed")


class AgUiTab(Tab):
    route = "ag-ui"

    def send(self, text, *files):
        parts = [
            {"type": "document", "source": {"type": "url", "value": url}, "metadata": {"filename": name}}
            for name, url in files
        ]
        content = [*parts, {"type": "text", "text": text}] if files else text
        self.call("addMessage", {"id": f"m{next(self._site.browser.numbers)}", "role": "user", "content": content})
        return self.reload()

    def reload(self):
        return self.call("runAgent")

    def close(self):
        return self.call("abortRun")

    async def edit(self, place, text):
        *earlier, edited = (await self.messages())[: place + 1]
        await self.call("setMessages", [*earlier, edited | {"content": text}])
        return await self.call("runAgent", {"forwardedProps": {"edit": edited["id"]}})

    async def regenerate(self):
        messages = await self.messages()
        while messages[-1]["role"] != "user":
            messages.pop()
        await self.call("setMessages", messages)
        return await self.call("runAgent", {"forwardedProps": {"regenerate": True}})

    async def requests(self):
        return [interrupt["id"] for interrupt in (await self.call("look"))["interrupts"]]

    async def answer(self, answer):
        resume = [{"interruptId": id, "status": "resolved", "payload": answer} for id in await self.requests()]
        assert resume
        return await self.call("runAgent", {"resume": resume})

    async def error(self):
        last = (await self.call("look"))["events"][-1]
        return last["message"] if last["type"] == "RUN_ERROR" else None

    def _pairs(self, message):
        role, content = message["role"], message.get("content")
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        files = [("file", part["source"]["mimeType"]) for part in parts if part["type"] != "text"]
        text = "".join(part["text"] or "" for part in parts if part["type"] == "text" and role != "activity")
        if role == "tool":
            yield from [("result", message.get("error", text)), *files]
            return
        yield from files
        if text:
            yield "thinking" if role == "reasoning" else role, text
        for call in message.get("toolCalls", ()):
            yield call["function"]["name"], json.loads(call["function"]["arguments"] or "null")


class Site:
    def __init__(self, dsn, browser, stack):
        self.dsn, self.browser, self._stack = dsn, browser, stack

    async def open(self, *handlers, app=None, prefix=""):
        """Serve the console, or another app, and run a worker for the handlers."""
        if handlers:
            workers = App()
            for handler in handlers:
                workers.add(handler)
            await self._stack.enter_async_context(Worker(workers, self.dsn))
        app = app or create_app(self.dsn, token=None)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        serving = asyncio.create_task(server.serve([listener]))

        async def stop():
            server.should_exit = True
            await serving

        self._stack.push_async_callback(stop)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        self.http = await self._stack.enter_async_context(
            httpx.AsyncClient(base_url=self.url, trust_env=False, timeout=20, verify=False)
        )
        self.client = await self._stack.enter_async_context(AsyncClient(self.dsn))

    def tab(self, protocol, kind="bot", id="c", **headers):
        return protocol(self, kind, id, headers)

    async def said(self, id="c"):
        entries = await self.client.transcript(id)
        return [(entry.role, entry.text) for entry in entries if entry.role in ("user", "assistant")]
