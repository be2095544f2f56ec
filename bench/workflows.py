"""What the benchmarks run, on the real worker."""

import time

from noeta_pg import App

app = App()


@app.workflow
async def noop(ctx):
    pass


@app.workflow
async def sleeper(ctx):
    """Returns the seconds from a signal being sent to this line. The monotonic clock is the same in every process."""
    sent_at = await ctx.signal("go")
    return time.monotonic() - sent_at
