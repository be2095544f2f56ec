"""What the workers run. The monotonic clock is the same in every process."""

import time
from datetime import datetime

from noeta_pg import App, Event, Handler

app = App()


@app.workflow
async def noop(ctx):
    pass


@app.workflow
async def stopwatch(ctx, started_at):
    return time.monotonic() - started_at


@app.workflow
async def sleeper(ctx, timeout=None):
    sent_at = await ctx.signal("go", timeout=timeout)
    return time.monotonic() - sent_at


@app.workflow
async def alarm(ctx, at):
    await ctx.sleep(datetime.fromisoformat(at))
    return time.time()


@app.workflow
async def parent(ctx, children):
    await ctx.join([await ctx.spawn(noop) for _ in range(children)])


class Veteran(Handler):
    """Logs as many events as its input says. Then for each signal, it logs how long that took to get here."""

    kind = "veteran"
    snapshot_version = 1

    def initial(self):
        return {"to_log": 0, "sent_at": None}

    def fold(self, state, event):
        if event.type == "TaskCreated":
            state["to_log"] = event.data["input"]
        elif event.type == "Filler":
            state["to_log"] -= 1
        elif event.type == "InputTaken":
            state["sent_at"] = event.data["items"][-1]["data"]
        return state

    async def step(self, state, claim):
        if state["to_log"]:
            await claim.append(*[Event("Filler")] * min(state["to_log"], 1000))
        else:
            took = [Event("Took", time.monotonic() - state["sent_at"])] if state["sent_at"] else []
            await claim.append(*took, wait={"on": "input"})


app.add(Veteran())


@app.workflow
async def throttled(ctx, rate):
    await ctx.throttle("provider", rate)
    return time.time()
