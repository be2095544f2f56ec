"""One sitting of `noeta-pg chat`, at a terminal or on a pipe."""

import asyncio
import contextlib
import io
import logging
import re
import signal
from collections.abc import Callable, Coroutine, Sequence
from datetime import datetime
from typing import Any

import psycopg
from prompt_toolkit.formatted_text import StyleAndTextTuples

from noeta_pg._app import App
from noeta_pg._attachment import Attachment
from noeta_pg._steps import in_thread
from noeta_pg.cli._asking import LOOK_SECONDS, answer_hint, describe_request, put_while_open, resume_hint
from noeta_pg.cli._attaching import files_in
from noeta_pg.cli._editor import Editor
from noeta_pg.cli._terminal import brief, err, out, plain
from noeta_pg.cli._transcript import Transcript
from noeta_pg.cli.worker import log_to_stderr
from noeta_pg.client import AsyncClient, Request, Task
from noeta_pg.errors import NoetaError
from noeta_pg.worker import Worker

_MOST_QUEUED = 10

_Part = Coroutine[Any, Any, object]


async def converse(
    app: App | None, dsn: str, task: Task, at_terminal: bool, files: Sequence[Attachment]
) -> tuple[int, bool]:
    """Return the exit status, and whether the task has ended. With an app, a worker runs meanwhile."""
    worker = app and Worker(app, dsn, queue=task.queue)
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(AsyncClient(dsn))
        sitting = (_AtTerminal if at_terminal else _OnPipe)(client, task, files)
        if isinstance(sitting, _AtTerminal):
            stack.enter_context(sitting.editor.output_above())
        log_to_stderr(logging.ERROR)

        def leave(number: int) -> None:
            sitting.leave(128 + number)
            if worker and number != signal.SIGHUP:  # A hang-up can come twice, and must not cut a tool short.
                worker.stop()

        loop = asyncio.get_running_loop()
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, leave, number)
        if worker:
            await stack.enter_async_context(worker)
        await sitting.run()
        if worker and sitting.task.holder == worker.name and not sitting.ended:
            with contextlib.suppress(OSError):
                err.print("Letting the running step finish…", style="dim")
    return sitting.status, sitting.ended


def _in_turn(task: Task) -> bool:
    at_rest = task.status == "waiting" and (task.stopped or task.wait == {"on": "input"})
    return not (at_rest or task.status == "ended")


def _turn_in(pending: dict[str, Any]) -> int | None:
    return pending["turn"] if pending.get("busy") else None


def _retry_hint(retry_at: str) -> str:
    return f"Waiting to call the model again at {datetime.fromisoformat(retry_at).astimezone():%H:%M:%S}."


class _Sitting:
    def __init__(self, client: AsyncClient, task: Task, files: Sequence[Attachment], streams: bool) -> None:
        self.task = task
        self.status = 0
        self.ended = False
        self._client = client
        self._id = task.task_id
        self._transcript = Transcript(err, streams)
        #: They go with the next message.
        self._files = list(files)
        self._left = asyncio.Event()
        self._told: set[str] = set()
        self._a_turn_failed = False

    async def run(self) -> None:
        for entry in await self._client.transcript(self._id):
            if entry.seq:
                self._transcript.show(entry)
        self._transcript.replies = out  # Only now, so that a script reads the replies to its own messages.
        if self.task.status == "ended":
            self.ended, self.status = True, 1
            return
        parts = [asyncio.create_task(part) for part in (self._follow(), self._left.wait(), *self._parts())]
        done, pending = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        for part in pending:
            part.cancel()
        await asyncio.gather(*parts, return_exceptions=True)
        for part in done:
            part.result()

    def leave(self, status: int = 0) -> None:
        if not self._left.is_set():
            self.status = status
            self._left.set()

    def _parts(self) -> list[_Part]:
        """What else runs. The sitting is over when any one returns."""
        raise NotImplementedError

    def _changed(self) -> None:
        """Called after `task` or the transcript has changed."""

    async def _send(self, message: str) -> int:
        seq = await self._client.say(self._id, message, attachments=self._files)
        self._files = []
        return seq or 0

    async def _follow(self) -> None:
        async for entry in self._client.watch_transcript(self._id, self._transcript.seq):
            # Asked before it is shown, since `_catch_up` then returns. A retry leaves an end in the middle of the log.
            is_over = entry.role == "task_end" and (await self._client.task(self._id)).seq == entry.seq
            self._transcript.show(entry)
            self._changed()
            self._a_turn_failed |= entry.role == "turn_end" and entry.data.get("outcome") == "failed"
            if is_over:
                self.ended, self.status = True, int(entry.data["outcome"] != "completed")

    async def _catch_up(self) -> None:
        """Return once all that has been logged so far is shown."""
        goal = max((entry.seq or 0 for entry in await self._client.transcript(self._id, last=1)), default=0)
        # Asked each time, since a rewind may take away what is waited for.
        while self._transcript.seq < goal and any(  # noqa: ASYNC110
            entry.seq for entry in await self._client.transcript(self._id, self._transcript.seq, limit=1)
        ):
            await asyncio.sleep(0.01)

    async def _attend(self, put: Callable[[list[Request]], _Part]) -> None:
        """Keep `task` fresh, and bring up whatever the task and its descendants need of a person."""
        while True:
            with contextlib.suppress(psycopg.OperationalError):  # The worker and the transcript ride out a restart.
                await self._look()
                for stopped in await self._client.tasks(tree=self._id, stopped=True):
                    if stopped.task_id != self._id:
                        self._tell_once(resume_hint(stopped))
                if requests := await self._client.requests(tree=self._id):
                    await self._catch_up()
                    await put(requests)
            await asyncio.sleep(LOOK_SECONDS)

    async def _look(self) -> None:
        if (task := await self._client.task(self._id)) != self.task:
            self.task = task
            self._changed()

    def _tell_once(self, hint: str) -> None:
        if hint not in self._told:
            self._told.add(hint)
            err.print(plain(hint), style="yellow")


class _OnPipe(_Sitting):
    """Every line is a message.

    None is an answer, since it was written before the request was seen. None is `/attach`, since piped text may be
    anyone's, and must not choose files to read.
    """

    def __init__(self, client: AsyncClient, task: Task, files: Sequence[Attachment]) -> None:
        super().__init__(client, task, files, streams=False)

    def _parts(self) -> list[_Part]:
        return [self._send_lines(), self._attend(self._point_to)]

    def _changed(self) -> None:
        if retry_at := self._transcript.pending.get("retry_at"):
            self._tell_once(_retry_hint(retry_at))

    async def _point_to(self, requests: list[Request]) -> None:
        for request in requests:
            self._tell_once(f"{describe_request(request)}\n{answer_hint(request)}")

    async def _send_lines(self) -> None:
        # Not sys.stdin: a thread that is blocked in it would abort the interpreter's exit.
        lines = io.FileIO(0, closefd=False)
        while line := await in_thread(lines.readline):
            if message := line.decode("utf-8-sig", "replace").strip():
                await self._send(message)
        if self._files:
            await self._send("")
        while True:
            with contextlib.suppress(psycopg.OperationalError):
                if not _in_turn(task := await self._client.task(self._id)):
                    await self._catch_up()
                    self.task = task
                    self.leave(self.status or int(self._a_turn_failed or bool(task.stopped)))
                    return
            await asyncio.sleep(LOOK_SECONDS)


class _AtTerminal(_Sitting):
    def __init__(self, client: AsyncClient, task: Task, files: Sequence[Attachment]) -> None:
        super().__init__(client, task, files, streams=True)
        # What the keys ask for is done in their order, so that a stop cannot overtake the message before it.
        self._todo: asyncio.Queue[Callable[[], _Part]] = asyncio.Queue()
        self._sent: dict[int, str] = {}
        self._stop_seq = 0
        self.editor = Editor(
            self._status,
            on_message=lambda message: self._todo.put_nowait(lambda: self._say(message)),
            on_escape=lambda: self._for_turn_shown(self._stop),
            on_interrupt=lambda: self._for_turn_shown(self._interrupt),
        )

    def _for_turn_shown(self, work: Callable[[int | None], _Part]) -> None:
        """A key means the turn that was on the screen, though the next may have begun by the time it is obeyed."""
        turn = _turn_in(self._transcript.pending)
        self._todo.put_nowait(lambda: work(turn))

    def _parts(self) -> list[_Part]:
        return [self._edit(), self._obey(), self._attend(self._ask)]

    def _changed(self) -> None:
        self.editor.refresh()

    def _status(self) -> StyleAndTextTuples:
        pending = self._transcript.pending
        listed = {message["inbox_seq"]: message["text"] for message in pending.get("queued", ())}
        # A message from here shows at once, until the transcript has it.
        self._sent = {
            seq: text for seq, text in self._sent.items() if seq not in listed and seq not in self._transcript.joined
        }
        lines = [f"Queued: {brief(text or 'a file', 70)}" for text in (listed | self._sent).values()][-_MOST_QUEUED:]
        lines += [f"To send: {brief(file.name, 70)}" for file in self._files]
        if self.task.stopped:
            lines.append("Stopped. A message resumes it.")
        elif self.task.status == "ready":
            lines.append("Waiting for a worker…")
        elif pending.get("retry_at"):
            lines.append(f"{_retry_hint(pending['retry_at'])} Esc stops the turn.")
        elif (self.task.wait or {}).get("on") == "timer":
            lines.append(f"Waiting until {brief(self.task.wait['until'])}. Esc stops the turn.")
        else:
            lines.append("Esc stops the turn." if _in_turn(self.task) else "Ctrl-D leaves.")
        growing = plain(self._transcript.unfinished[-1000:]).expandtabs()
        return [("", growing + "\n" if growing else ""), ("fg:ansibrightblack", "\n" + "\n".join(lines))]

    async def _edit(self) -> None:
        try:
            await self.editor.run()
        except (EOFError, OSError):
            self.leave(128 + signal.SIGHUP)
        self._todo.put_nowait(self._finish)  # Behind any message that is still to be sent.
        await self._left.wait()

    async def _obey(self) -> None:
        while True:
            work = await self._todo.get()
            try:
                await work()
            except (NoetaError, psycopg.OperationalError) as error:
                err.print(plain(str(error).strip()), style="red")
            self.editor.refresh()

    async def _finish(self) -> None:
        self.leave()

    async def _say(self, message: str) -> None:
        try:
            if command := re.fullmatch(r"/attach(\s.*)?", message, re.IGNORECASE | re.DOTALL):
                self._files += await in_thread(lambda: files_in(command[1] or ""))
            elif message or self._files:
                seq = await self._send(message)
                self._sent[seq] = message
        except Exception:
            self.editor.give_back(message)
            raise

    async def _stop(self, turn: int | None) -> bool:
        """Return False if there is no turn, or no worker has taken the last stop yet."""
        task = await self._client.task(self._id)
        if not _in_turn(task) or task.inbox_read_seq < self._stop_seq:
            return False
        if turn is None:
            turn = _turn_in((await self._client.transcript(self._id, last=1, pending=True))[-1].data)
        self._stop_seq = await self._client.stop_turn(self._id, turn) or 0
        return True

    async def _interrupt(self, turn: int | None) -> None:
        with contextlib.suppress(psycopg.OperationalError):
            if await self._stop(turn):
                return
        if self.editor.clear():
            return
        if not self._files:
            self.leave()
        self._files = []

    async def _ask(self, requests: list[Request]) -> None:
        request = requests[0]
        if request.task_id != self._id:
            asker = await self._client.task(request.task_id)
            err.print(f"Subagent {brief(asker.kind)} ({brief(asker.task_id)}) asks:", style="dim")
        await self._look()
        await put_while_open(request, self._client, self.editor.read)
