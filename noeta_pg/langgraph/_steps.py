"""A node or a tool call as a step of the turn."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Collection
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.types import Command
from pydantic import BaseModel

from noeta_pg import Conversation
from noeta_pg.langgraph import _requests
from noeta_pg.langgraph._messages import Entry, Heard, Translator, messages_in, open_calls
from noeta_pg.langgraph._models import Outlet, outlet
from noeta_pg.langgraph._progress import TurnSaver, in_step
from noeta_pg.turns import Turn, transient

Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Traits:
    is_safe: bool = False
    #: Its messages are the conversation's, and its model calls are shown as they come.
    is_heard: bool = True
    is_live: bool = True
    #: The graph has a timeout or a retry policy of its own for it.
    is_timed: bool = False
    is_retried: bool = False
    #: The channels whose values are never stored.
    untracked: Collection[str] = ()


@dataclasses.dataclass
class Job:
    name: str
    traits: Traits
    config: RunnableConfig
    state: Any
    invoke: Callable[[RunnableConfig], Awaitable[Any]]
    #: Makes its output of a result that a person gives.
    supplied: Callable[[Any], Any]
    call: Any = None

    @property
    def key(self) -> str:
        """It has the id of LangGraph's task, which comes from a checkpoint that is committed as the step begins."""
        return str(self.config["configurable"]["checkpoint_ns"])


class Steps:
    """Those of one run of a turn."""

    def __init__(self, turn: Turn, saver: TurnSaver, limit: int | None, recursion_limit: int | None) -> None:
        self.turn, self.saver, self.recursion_limit = turn, saver, recursion_limit
        self.translator = Translator(turn, saver.codec, saver.progress)
        #: What to ask for each interrupt, by its id.
        self.asking: dict[str, _requests.Asking] = {}
        #: The results that calls were given when an earlier attempt ended, by their ids.
        self.closed: dict[str, Entry] = {}
        self._records: dict[str, Record] = {}
        self._live: dict[str, tuple[Any, Any]] = {}
        self._limit = limit
        self._slots = asyncio.Semaphore(limit) if limit else contextlib.nullcontext()

    async def record(self, job: Job) -> Record:
        """Do the job, unless this turn has. An interrupt ends a step too, and the job's next run is the next step."""
        while job.key not in self._records:
            pauses: list[Exception] = []
            async with self._slots:
                step = asyncio.create_task(self._step(job, pauses))
                record = await (step if job.traits.is_safe or job.traits.is_timed else _to_its_end(step))
            if pauses:
                raise pauses[0]
            if record:
                self._records[job.key] = record
        return {**self._records[job.key], "key": job.key}

    def output(self, record: Record, config: RunnableConfig) -> Any:
        """The objects that the job returned, if it ran just now and they have no secret. Otherwise, copies."""
        stored = self.saver.codec.from_json(record["output"])
        typed, live = self._live.pop(record["key"], (None, None))
        output = live if stored == typed else _revived(_serde(config).loads_typed(stored))
        if record["is_raised"]:
            raise ParentCommand(output)
        return output

    async def _step(self, job: Job, pauses: list[Exception]) -> Record | None:
        heard, timed = Heard(job.state), {job.key} if job.traits.is_timed else set()

        def news_in(output: Any) -> list[BaseMessage]:
            return heard.news_in(output) if job.traits.is_heard else []

        async def work(conversation: Conversation) -> Record | None:
            config = job.config | ({"max_concurrency": self._limit} if self._limit else {})
            self.saver.idle.discard(job.key)
            in_step.set(True)
            outlet.set(Outlet(conversation, job.traits.is_live))
            var_child_runnable_config.set(config)
            try:
                output, is_raised = await job.invoke(config), False
            except ParentCommand as raised:
                output, is_raised = raised.args[0], raised.args[0].graph != job.key
                output = output if is_raised else dataclasses.replace(output, graph=None)
            except Exception as error:
                if not (isinstance(error, GraphInterrupt) or is_invalid_resume(error)):
                    self.saver.idle |= timed
                    raise
                self._note(job, error)
                pauses.append(error)
                self.saver.flush()
                return None
            news = news_in(output)
            files = await self.translator.files_of(news)
            if any(message.type == "ai" for message in news) and self.saver.has_begun(config):
                await self._mark_reply(job)
            return self._finish(job, conversation, output, news, files, is_raised)

        def supplied(conversation: Conversation, data: Any) -> Record:
            output = job.supplied(data)
            return self._finish(job, conversation, output, news_in(output), {}, is_raised=False)

        self.saver.flush()
        self.saver.idle |= timed
        try:
            record: Record | None = await self.turn.step(
                job.key,
                work,
                name=job.name,
                effect=not job.traits.is_safe,
                supplied=supplied,
                transient=None if job.traits.is_retried else transient,
                resumes=True,
            )
        except Exception:
            self.saver.idle -= timed
            raise
        self.saver.idle -= timed
        return record

    async def _mark_reply(self, job: Job) -> None:
        """To regenerate this reply, the inner graph must start again. Its last checkpoint would give the same one."""
        self.saver.progress.replying.append(job.key)
        self.saver.flush()
        await self.turn.commit()

    def _finish(
        self,
        job: Job,
        conversation: Conversation,
        output: Any,
        news: list[BaseMessage],
        files: dict[int, list[Any]],
        is_raised: bool,
    ) -> Record:
        typed = _serde(job.config).dumps_typed(_storable(output, job.traits.untracked))
        record = {"output": self.saver.codec.to_json(typed), "is_raised": is_raised}
        self._live[job.key] = typed, output
        marks = [mark for each in news for mark in self.translator.tell(conversation, each, files.get(id(each), ()))]
        self.saver.marks += marks
        for each in news:  # Some models give later calls the same ids.
            self.closed.pop(getattr(each, "tool_call_id", ""), None)
        self.saver.progress.replying = [key for key in self.saver.progress.replying if key != job.key]
        if marks or not job.traits.is_safe:
            self.saver.progress.undo = None
        self.saver.codec.pool.save(record)
        self.saver.flush()
        return record

    def _note(self, job: Job, error: Exception) -> None:
        heard = job.traits.is_heard
        calls = open_calls(messages_in(job.state)) if heard and not job.call else []
        for interrupt in error.args[0] if isinstance(error, GraphInterrupt) else ():
            within = job.call["id"] if job.call and heard else None
            self.asking[interrupt.id] = _requests.for_interrupt(interrupt, calls, within)


current: ContextVar[Steps] = ContextVar("noeta_pg.langgraph.steps")


async def _to_its_end(step: asyncio.Task[Record | None]) -> Record | None:
    """LangGraph cancels the siblings of a node that fails, which would leave an effect's outcome unknown."""
    try:
        return await asyncio.shield(step)
    except asyncio.CancelledError:
        await asyncio.shield(asyncio.gather(step, return_exceptions=True))
        raise


def _serde(config: RunnableConfig) -> Any:
    """By now LangGraph has told it which of the state's classes it may revive."""
    return config["configurable"][CONFIG_KEY_CHECKPOINTER].serde


def _storable(output: Any, untracked: Collection[str]) -> Any:
    """The same update, in a form that means the same once it has been stored."""
    if isinstance(output, Command):
        return dataclasses.replace(output, update=_storable(output.update, untracked))
    if isinstance(output, list | tuple) and any(isinstance(item, Command) for item in output):
        return [_storable(item, untracked) for item in output]
    if isinstance(output, BaseModel) and not isinstance(output, BaseMessage):
        unset = {name for name, field in type(output).model_fields.items() if field.default is None}
        unset -= output.model_fields_set
        output = {name: value for name, value in output if not (value is None and name in unset)}
    if isinstance(output, dict):
        return {name: value for name, value in output.items() if name not in untracked}
    return output


def _revived(output: Any) -> Any:
    """An update can be a list of pairs, which are stored as lists."""
    if isinstance(output, list):
        return [_revived(item) for item in output]
    if isinstance(output, Command) and isinstance(output.update, list):
        update = [tuple(item) if isinstance(item, list) else item for item in output.update]
        return dataclasses.replace(output, update=update)
    return output
