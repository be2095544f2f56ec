"""Answers requests, twice at once and both ways, and resumes stopped tasks.

It leaves refunds to their tales, which edit them, and tasks that some code does not fit to a worker whose code does.
"""

import asyncio
import contextlib

import psycopg

from noeta_pg import InvalidArgument, NoSuchRequest, NoSuchTask, TaskEnded


async def attend(client, dice):
    async def answer(request, decision):
        with contextlib.suppress(NoSuchRequest, TaskEnded, psycopg.OperationalError):
            await client.answer(request.task_id, request.request_id, decision)

    while True:
        await asyncio.sleep(0.2)
        with contextlib.suppress(psycopg.OperationalError):
            for request in await client.requests():
                if request.detail.get("tool") == "refund":
                    continue
                await asyncio.gather(*(answer(request, decision) for decision in dice.sample(["allow", "deny"], 2)))
            for task in await client.tasks(stopped=True, limit=None):
                if task.stopped == "code_changed":
                    continue
                retry = task.stopped != "effect_in_flight" or dice.random() < 0.3
                activity = dice.choice(task.in_doubt)["id"] if task.in_doubt else None
                with contextlib.suppress(InvalidArgument, NoSuchTask, TaskEnded):  # Something else came first.
                    await client.resume(task.task_id, "retry" if retry else "result", activity=activity)
