"""Run every benchmark, or those named."""

import asyncio
import importlib
import inspect

import click

from bench.growth.rig import Rig
from bench.peers.compare import compare
from bench.peers.rows import SNAPSHOT

# Each is a function of that name in the module of that name, in bench/growth.
GROWTH = [
    "crowd",
    "fan_out",
    "gathers",
    "maps",
    "history",
    "entities",
    "timers",
    "schedules",
    "senders",
    "workers",
    "keys",
    "throttles",
    "tenants",
    "agents",
    "compaction",
    "turns",
    "frameworks",
    "console",
    "finding",
    "upgrade",
    "soak",
]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(["peers", SNAPSHOT, *GROWTH]))
def main(names):
    """Run the benchmarks NAMES, or all of them, which takes over an hour."""
    for name in names or ["peers", SNAPSHOT, *GROWTH]:
        click.secho(f"\n{name}", bold=True)
        if name == "peers":
            compare()
            continue
        if name == SNAPSHOT:
            compare(runs=1, measures=[SNAPSHOT])
            continue
        with Rig() as rig:
            figures = getattr(importlib.import_module(f"bench.growth.{name}"), name)(rig)
            for label, value in (asyncio.run(figures) if inspect.iscoroutine(figures) else figures).items():
                click.echo(f"{label:64}{value:>12,.{0 if value >= 100 or isinstance(value, int) else 2}f}")


if __name__ == "__main__":
    main()
