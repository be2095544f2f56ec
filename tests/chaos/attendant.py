"""Answers every request, twice at once and both ways, and resumes every stopped task."""

import asyncio
import contextlib

import psycopg

from noeta_pg import InvalidArgument, NoSuchRequest, TaskEnded


async def attend(client, dice):
    async def answer(request, decision):
        with contextlib.suppress(NoSuchRequest, TaskEnded, psycopg.OperationalError):
            await client.answer(request.task_id, request.request_id, decision)

    while True:
        await asyncio.sleep(0.2)
        with contextlib.suppress(psycopg.OperationalError):
            for request in await client.requests():
                await asyncio.gather(*(answer(request, decision) for decision in dice.sample(["allow", "deny"], 2)))
            for task in await client.tasks(stopped=True):
                retry = task.stopped != "effect_in_flight" or dice.random() < 0.3
                activity = dice.choice(task.in_doubt)["id"] if task.in_doubt else None
                with contextlib.suppress(InvalidArgument, TaskEnded):  # Something else has woken it.
                    await client.resume(task.task_id, "retry" if retry else "result", activity=activity)
