"""`make chaos`."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import click
import psycopg

from noeta_pg import schema
from noeta_pg.embedded._server import TemporaryServer
from tests.chaos import limits
from tests.chaos.checker import Checker
from tests.chaos.faults import FAULTS
from tests.chaos.hosts import libfaketime
from tests.chaos.mutants import MUTANTS
from tests.chaos.neighbours import NEIGHBOURS, live_beside
from tests.chaos.network import Loopback, Network, seal_this_process
from tests.chaos.report import report, verdict
from tests.chaos.run import run

# A deadlock is then logged even if a lock timeout or an exception handler would have hidden it.
POSTGRES = {"fsync": "on", "max_connections": 300, "deadlock_timeout": "30ms", "log_lock_waits": "on"}
# A commit that was not waited for stays in memory until a later one is.
POSTGRES |= {"wal_writer_delay": "10s", "wal_writer_flush_after": "1GB"}


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Decides the stories and the sequence of faults, but not their timing.")
@click.option("--faults", default=1000, help="How many must strike.")
@click.option("--deliveries", default=100_000, help="How many must be made.")
@click.option("--only", multiple=True, type=click.Choice([*FAULTS, *NEIGHBOURS]), help="Use only this one. Repeatable.")
@click.option("--mutant", type=click.Choice(list(MUTANTS)), help="Cut this out of the kernel, to test the checker.")
@click.option("--namespaces/--no-namespaces", default=True, help="Without them there are no partitions.")
def main(seed, faults, deliveries, only, mutant, namespaces):
    """Try to break noeta-pg, and print what it survived. Exits with 1 if a promise was broken."""
    names = [name for name in only or FAULTS if name in FAULTS and (namespaces or name != "partition")]
    hostile = [name for name in only or NEIGHBOURS if name in NEIGHBOURS and not mutant]
    faketime = libfaketime() if "clock" in names else None
    if namespaces:
        seal_this_process()

    folder, findings = Path(tempfile.mkdtemp(prefix="noeta-pg-chaos-")), []
    with TemporaryServer(POSTGRES) as server, Network() if namespaces else Loopback() as network:
        with psycopg.connect(server.dsn, autocommit=True) as db:
            schema.install(db)
            db.execute('create table booked (task_id text collate "C", at timestamptz default clock_timestamp())')
            db.execute("create table sent (key text primary key)")
            if mutant:
                db.execute(MUTANTS[mutant])
            click.echo(f"Postgres {db.info.parameter_status('server_version')}, seed {seed}")

        if names:
            stories, suffered, processes = asyncio.run(
                run(server, network, folder, faketime, seed, names, faults, deliveries)
            )
            with psycopg.connect(server.dsn, autocommit=True) as db:
                findings += Checker(db, stories.told, folder, server.log, processes).findings()
                findings += limits.findings(stories.tales, db, folder)
                report(db, folder, suffered, stories.deliveries)
        if hostile:
            click.secho("\nThe longest that an innocent task took, beside", bold=True)
        for name in hostile:
            seconds, broken = live_beside(name, server, folder)
            click.echo(f"{seconds:8.1f} s  {NEIGHBOURS[name].title}")
            findings += broken

        verdict(findings)
        if findings and not mutant:
            server.stop()
            shutil.copytree(server.folder, folder / "postgres")
            sys.exit(f"\nThe logs and the database are in {folder}")
    shutil.rmtree(folder)
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
