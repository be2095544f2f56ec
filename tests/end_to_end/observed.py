"""A user's app that sets up OpenTelemetry, and has a step that blocks the worker's loop."""

import time
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from noeta_pg import App

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(), schedule_delay_millis=600_000))
trace.set_tracer_provider(provider)

app = App()


async def block():
    while not Path("go").exists():
        time.sleep(0.01)


@app.workflow
async def blocking(ctx):
    await ctx.step("block", block, retry_safe=True)
