"""A user's workflows, which note what they do in the working folder, and dawdle where a test wants to strike."""

import os
import signal
import time
from pathlib import Path

from noeta_pg import App

app = App()


def mark(name):
    with Path(f"{name}.marks").open("a") as marks:
        marks.write(f"{os.getpid()}\n")
    return os.getpid()


def hold(name):
    """Return only once the test has let this process go on."""
    mark(name)
    while not (Path("go").exists() or Path(f"go-{os.getpid()}").exists()):
        time.sleep(0.01)
    return os.getpid()


@app.workflow
async def quick(ctx, _):
    return await ctx.step("quick", os.getpid, retry_safe=True)


@app.workflow
async def approved(ctx, _):
    before = await ctx.step("before", mark, "before")
    allowed = await ctx.approve("Go on?")
    return [before, allowed, await ctx.step("after", mark, "after")]


@app.workflow
async def safe(ctx, name):
    before = await ctx.step("before", mark, f"before-{name}")
    return [before, await ctx.step("read", hold, name, retry_safe=True)]


@app.workflow
async def effect(ctx, name):
    return await ctx.step("pay", hold, name)


@app.workflow
async def between(ctx, _):
    first = await ctx.step("first", mark, "first")
    if not Path("go").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return [first, await ctx.step("second", mark, "second")]


def book(conn, name):
    conn.execute("insert into ledger values (%s, %s)", [name, os.getpid()])
    return hold(name)


@app.workflow
async def booking(ctx, name):
    return await ctx.transaction("book", book, name)


def book_and_tell(conn, task_id):
    conn.execute("select noeta.signal(%s, 'booked')", [task_id])  # This locks the task's own row.
    return book(conn, task_id)


@app.workflow
async def locking(ctx, _):
    return await ctx.transaction("book", book_and_tell, ctx.task_id)


def book_and_read(conn):
    conn.execute("insert into ledger values ('read', %s)", [os.getpid()])
    conn.execute("select repeat('x', 1000) from pg_advisory_xact_lock(1), generate_series(1, 50000)")
    return os.getpid()


@app.workflow
async def reading(ctx, _):
    return await ctx.transaction("read", book_and_read)


def die(neighbours):
    # The first time, make sure of taking the neighbours along.
    while not all(Path(f"{name}.marks").exists() for name in neighbours):
        time.sleep(0.01)
    mark("poison")
    os.kill(os.getpid(), signal.SIGKILL)


@app.workflow
async def poison(ctx, neighbours):
    await ctx.step("die", die, neighbours, retry_safe=True)


def outlast_two_deaths(name):
    mark(name)
    deaths = Path("poison.marks")
    while not deaths.exists() or len(deaths.read_text().split()) < 2:
        time.sleep(0.01)
    time.sleep(0.2)  # Long enough to die a third time, if the poison were let in beside it.
    return name


@app.workflow
async def neighbour(ctx, name):
    return await ctx.step("work", outlast_two_deaths, name, retry_safe=True)
