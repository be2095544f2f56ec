"""The tools, and what the log knows of their jobs."""

import asyncio
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from noeta_pg import Event
from noeta_pg.agent import Plugin, PluginContext, Tool, ToolContext, ToolOutput, tool
from noeta_pg.agent.plugins._shell._job import Job

JOB_ENDED, JOBS_LOST, STOP_JOB = "JOB_ENDED", "JOBS_LOST", "STOP_JOB"

# A list of what may pass, since no list could name every variable that holds a key or a password.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
_ENDS_REMEMBERED = 5
_MONITOR_OUTPUT = 4000
# In all, with a message counted as no less than 100 characters. Unread ones pile up while a turn waits for a person.
_MONITOR_TOTAL = 100_000

State = dict[str, dict[str, Any]]


class Shell(Plugin):
    """The tools Bash, BashOutput, KillShell and Monitor. Commands run as the worker's user, with all that it can reach.

    `approval` is as for `tool`. Commands get `env`, and of the worker's environment only such as PATH and HOME. Times
    are in seconds, and `max_output` in characters. A monitor sends at most one message a `monitor_interval`.
    """

    def __init__(
        self,
        *,
        approval: bool | Callable[[dict[str, Any]], Any] = True,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 120,
        max_output: int = 30_000,
        max_jobs: int = 10,
        monitor_interval: float = 2,
    ) -> None:
        if not 100 <= max_output <= 200_000:
            raise ValueError(f"max_output must be between 100 and 200000, not {max_output}")
        for name, value in {"timeout": timeout, "max_jobs": max_jobs, "monitor_interval": monitor_interval}.items():
            if not value > 0:
                raise ValueError(f"{name} must be more than 0, not {value}")
        self._cwd = None if cwd is None else Path(cwd).expanduser().resolve()
        self._env, self._timeout, self._max_output = dict(env or {}), timeout, max_output
        self._max_jobs, self._interval = max_jobs, monitor_interval
        self._tools = [
            tool(self._bash, name="Bash", approval=approval),
            tool(self._monitor, name="Monitor", approval=approval),
            tool(self._read, name="BashOutput", retry_safe=True),
            tool(self._kill, name="KillShell", retry_safe=True),
        ]

    async def tools(self, ctx: PluginContext) -> Sequence[Tool]:
        return self._tools

    def initial(self) -> State:
        return {"task": {}, "running": {}, "ended": {}}

    def fold(self, state: State, event: Event) -> State:
        if event.type == "shell/started":
            state["running"][event.data["job_id"]] = event.data["command"][:200]
            state["task"]["id"] = event.data["task_id"]  # Only the task itself may say that a job of its has ended.
        elif event.type == "shell/told":
            for end in state["ended"].values():
                end["told"] = True
            state["ended"] = dict(list(state["ended"].items())[-_ENDS_REMEMBERED:])
        elif event.type in ("TaskRewound", "TaskForked"):
            # No job outlives that. A message about them would start a turn, ahead of the person's edit.
            for job_id, command in state["running"].items():
                state["ended"][job_id] = {"job_id": job_id, "status": "lost", "command": command, "told": True}
            state["running"] = {}
        elif _is_end(event) and state["running"] and event.data["sender"].get("task_id") == state["task"]["id"]:
            # Whichever comes first counts, so a job that ended just before its worker did is not also called lost.
            for end in event.data["data"]["jobs"]:
                if (command := state["running"].pop(end["job_id"], None)) is not None:
                    state["ended"][end["job_id"]] = {**end, "command": command, "told": end["status"] == "killed"}
        return state

    async def on_start(self, ctx: PluginContext) -> None:
        if lost := [{"job_id": job_id, "status": "lost"} for job_id in ctx.state["running"]]:
            ctx.signal(JOBS_LOST, {"jobs": lost})

    async def on_event(self, ctx: PluginContext, event: Event) -> None:
        if event.type != "External":
            return
        if event.data["name"] == STOP_JOB and event.data["sender"].get("task_id") in (None, ctx.parent_id):
            for job_id, (job, _) in ctx.local.items():
                if event.data["data"] in (None, job_id):
                    job.stop()
        elif _is_end(event):
            untold = [end for end in ctx.state["ended"].values() if not end["told"]]
            ctx.record("shell/told")
            if untold:
                ctx.say("\n\n".join(map(_describe_end, untold)))

    async def _bash(
        self,
        ctx: ToolContext,
        command: str,
        run_in_background: bool = False,
        timeout_seconds: Annotated[float, Field(gt=0, le=3600)] | None = None,
    ) -> Any:
        """Run a shell command, and return its output. Each call has a new shell; what it leaves running is killed.

        Args:
            command: The command line. It has no standard input.
            run_in_background: For a server or a long job: return its id at once. You get a message when it ends.
            timeout_seconds: When to kill a command that is not in the background.
        """
        if run_in_background:
            job_id = self._start_in_background(ctx, command, monitor=False)
            return f"Started {job_id}. BashOutput reads its output, and you will be told when it ends.{_warning(ctx)}"

        job = self._start(ctx, command, self._max_output)
        seconds = timeout_seconds or self._timeout
        timer = asyncio.get_running_loop().call_later(seconds, job.stop)
        try:
            status = await job.finished()
        finally:
            timer.cancel()
        output = job.output.take()
        if status == 0:
            return output
        ending = f"was killed after {seconds:g} s" if status == "stopped" else _describe_status(status)
        return ToolOutput(f"{output.rstrip()}\n[The command {ending}]".lstrip(), error=True)

    async def _monitor(self, ctx: ToolContext, command: str) -> str:
        """Run a shell command in the background, and get the lines that it prints as messages. Keep it quiet."""
        return f"Started {self._start_in_background(ctx, command, monitor=True)}. KillShell stops it.{_warning(ctx)}"

    async def _read(self, ctx: ToolContext, job_id: str) -> str:
        """Return what a background job has printed since you last looked, and whether it still runs."""
        if end := ctx.state["ended"].get(job_id):
            return _describe_end(end)
        output = self._running(ctx, job_id).output.take()
        return f"{job_id} is running. " + (f"Its new output:\n{output}" if output else "It has no new output.")

    async def _kill(self, ctx: ToolContext, job_id: str | None = None, subagent_id: str | None = None) -> str:
        """Kill a background job of yours, or of one of your subagents.

        Args:
            job_id: Which job. Leave it out for all of them.
            subagent_id: Whose job, if it is not your own.
        """
        if subagent_id is not None:
            if subagent_id not in ctx.children:
                raise ValueError(f"{subagent_id} is not a running subagent of yours")
            ctx.signal(STOP_JOB, job_id, to=subagent_id)
            return "The subagent has been asked to stop it."
        if end := ctx.state["ended"].get(job_id):
            return _describe_end(end)

        jobs = {key: self._running(ctx, key) for key in (ctx.state["running"] if job_id is None else [job_id])}
        for job in jobs.values():
            job.killed = True
            job.stop()
        for key in jobs:  # Until its end is in the inbox, so that the next call finds it ended.
            await asyncio.wait([ctx.local[key][1]])
        return f"Killed {', '.join(jobs)}." if jobs else "No job is running."

    def _running(self, ctx: ToolContext, job_id: str) -> Job:
        if job_id not in ctx.state["running"]:
            raise ValueError(
                f"there is no job {job_id!r}; those running are: {', '.join(ctx.state['running']) or 'none'}"
            )
        job: Job = ctx.local[job_id][0]
        return job

    def _start(self, ctx: ToolContext, command: str, max_output: int) -> Job:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | self._env
        shell = shutil.which("bash") or "/bin/sh"
        return Job(command, shell=shell, cwd=self._cwd, env=env, max_output=max_output, lease_left=ctx.lease_left)

    def _start_in_background(self, ctx: ToolContext, command: str, monitor: bool) -> str:
        if len(ctx.state["running"]) >= self._max_jobs:
            raise ValueError(f"{self._max_jobs} jobs are running, which is the limit")
        for over in ctx.local.keys() - ctx.state["running"].keys():
            del ctx.local[over]

        job_id = ctx.call_id.replace("call", "job")
        job = self._start(ctx, command, _MONITOR_OUTPUT if monitor else self._max_output)
        ctx.record("shell/started", {"job_id": job_id, "command": command, "task_id": ctx.task_id})
        following = ctx.background(self._follow(ctx, job_id, job, monitor))
        following.add_done_callback(lambda _: job.stop())
        ctx.local[job_id] = job, following
        return job_id

    async def _follow(self, ctx: PluginContext, job_id: str, job: Job, monitor: bool) -> None:
        async with asyncio.TaskGroup() as group:
            relay = group.create_task(self._relay(ctx, job_id, job)) if monitor else None
            status = await job.finished()
            if relay:
                relay.cancel()
        end = {"job_id": job_id, "status": "killed" if job.killed else status, "output": job.output.take()}
        await ctx.post_signal(JOBS_LOST if status == "lost" else JOB_ENDED, {"jobs": [end]})

    async def _relay(self, ctx: PluginContext, job_id: str, job: Job) -> None:
        sent = 0
        while sent < _MONITOR_TOTAL:
            await job.output.has_line.wait()
            if lines := job.output.take(whole_lines=True).strip("\r\n"):
                await ctx.post_message(f"Output of {job_id}:\n{lines}")
                sent += max(len(lines), 100)
            await asyncio.sleep(self._interval)
        await ctx.post_message(f"{job_id} has printed more than a monitor may.")
        job.stop()


def _warning(ctx: PluginContext) -> str:
    return " If you give your final answer first, it is killed." if ctx.one_shot else ""


def _is_end(event: Event) -> bool:
    return event.type == "External" and event.data["name"] in (JOB_ENDED, JOBS_LOST)


def _describe_status(status: int | str) -> str:
    if isinstance(status, int):
        return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
    return "was lost with its worker, and no longer runs" if status == "lost" else "was stopped"


def _describe_end(end: dict[str, Any]) -> str:
    output = f" Its last output:\n{end['output']}" if end.get("output") else ""
    return f"Background job {end['job_id']} ({end['command']}) {_describe_status(end['status'])}.{output}"
