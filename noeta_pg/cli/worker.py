"""`noeta-pg worker`."""

import asyncio
import gc
import logging
import signal
from contextlib import ExitStack
from typing import Any

import click

from noeta_pg._names import trimmed
from noeta_pg.cli._apps import load_app
from noeta_pg.cli._arguments import SECONDS
from noeta_pg.cli._database import checked, dsn_option
from noeta_pg.cli._terminal import err, plain
from noeta_pg.worker import Worker


@click.command()
@click.argument("app")
@click.option("--queue", multiple=True, default=["default"], help="A queue to serve. Repeatable.")
@click.option("--concurrency", type=click.IntRange(min=1), default=16, help="How many tasks to work on at once.")
@click.option("--lease", type=SECONDS, default=30, metavar="SECONDS", help="How long a claim outlives a dead worker.")
@click.option("--poll", type=SECONDS, default=2, metavar="SECONDS", help="The longest time between looks for work.")
@click.option("--grace", type=click.FloatRange(min=0), default=10, metavar="SECONDS", help="Time to finish on SIGTERM.")
@click.option("--listen/--no-listen", default=True, help="Hear of work by LISTEN, or only poll.")
@click.option("--listen-dsn", envvar="NOETA_LISTEN_DSN", callback=checked, help="For LISTEN, if --dsn is a pooler.")
@click.option("--name", help="Its name, which its tasks show as their holder.")
@click.option("--health-port", type=click.IntRange(1, 65535), help="Serve GET /health on this port.")
@click.option("--health-host", default="127.0.0.1", help="The address to serve it on.")
@click.option("--otel", is_flag=True, help="Report to the process's OpenTelemetry providers.")
@dsn_option
def worker(app: str, dsn: str, health_port: int | None, health_host: str, otel: bool, **options: Any) -> None:
    """Run the tasks of APP until stopped.

    APP is a file or a module, with `:name` if it has several apps. SIGTERM or Ctrl-C lets running steps finish, and a
    second one cuts that short.
    """
    # A queue's name may have padding by mistake, and so may those that its senders use.
    options["queue"] = [name for given in options["queue"] for name in (given, trimmed(given) or given)]
    serving = Worker(load_app(app), dsn, **options)
    if otel:
        _instrument(serving)
    log_to_stderr(logging.INFO)
    # By default the collector runs every few tasks, and now and then walks all that has been imported.
    gc.freeze()
    gc.set_threshold(10_000)
    with ExitStack() as stack:
        if health_port:
            from noeta_pg.cli._health import serving_health

            stack.enter_context(serving_health(serving, health_host, health_port))
        asyncio.run(_serve(serving))


def _instrument(serving: Worker) -> None:
    try:
        from noeta_pg.otel import instrument
    except ImportError as error:
        raise click.ClickException(str(error)) from None
    from opentelemetry import metrics, trace

    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    if all("Proxy" in type(provider).__name__ for provider in providers):  # The API's stand-ins drop everything.
        err.print("--otel has no provider to report to yet. Set one up in the app, or use opentelemetry-instrument.")
    instrument(serving)


async def _serve(serving: Worker) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, serving.stop)
    await serving.run()


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


def log_to_stderr(level: int) -> None:
    """Show our log from `level` up, and warnings from all others, unless the app has set logging up itself."""
    if not logging.root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Plain("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logging.root.addHandler(handler)
        logging.getLogger("noeta_pg").setLevel(level)
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # The worker reports an outage itself, once.
