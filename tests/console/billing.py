"""Tasks that go wrong, for the page of one task."""

from datetime import timedelta

from noeta_pg import App, Retry

app = App()
rates = {}
done = []


def convert(order):
    return rates[order["currency"]] * order["amount"]


@app.workflow
async def invoice(ctx, order):
    await ctx.step("reserve", done.append, "reserve")
    ctx.publish(stage="converting")
    return await ctx.step("convert", convert, order)


@app.workflow
async def month_end(ctx):
    return await ctx.join(await ctx.spawn(invoice, {"currency": "XYZ", "amount": 1}))


@app.workflow
async def batch(ctx, size):
    await ctx.join([await ctx.spawn(line, n, task_id=f"line-{n}") for n in range(size)])


@app.workflow
async def line(ctx, n):
    if n == 3:
        await ctx.sleep(timedelta(days=1))
    elif n == 7:
        await ctx.join(await ctx.spawn("ledger", task_id="ledger-7", queue="books"))


@app.workflow
async def throttled(ctx):
    for _ in range(2):
        await ctx.throttle("bank", 1, per=timedelta(days=1))


@app.workflow
async def patient(ctx):
    await ctx.options(retry=Retry(first=3600, most=3600)).step("convert", convert, {"currency": "XYZ", "amount": 1})
