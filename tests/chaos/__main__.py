"""`make chaos`."""

import asyncio
import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import psycopg

from noeta_pg import schema
from noeta_pg.embedded._server import TemporaryServer
from tests.chaos.checker import Checker
from tests.chaos.faults import FAULTS
from tests.chaos.hosts import libfaketime
from tests.chaos.ledger import Evidence
from tests.chaos.mutants import MUTANTS
from tests.chaos.neighbours import NEIGHBOURS, live_beside
from tests.chaos.network import Loopback, Network, seal_this_process
from tests.chaos.report import idle_verbs, report, tally, verdict
from tests.chaos.run import Plan, run
from tests.chaos.tales import TALES
from tests.chaos.tales.tenants import allow_bindings

# A deadlock is then logged even if a lock timeout or an exception handler would have hidden it.
POSTGRES = {"fsync": "on", "max_connections": 300, "deadlock_timeout": "30ms", "log_lock_waits": "on"}
# A commit that was not waited for stays in memory until a later one is.
POSTGRES |= {"wal_writer_delay": "10s", "wal_writer_flush_after": "1GB"}

_TABLES = """
create table booked (
  task_id text collate "C", at timestamptz default clock_timestamp(), tenant text default noeta.current_tenant()
);
create index on booked (task_id);
create table sent (key text primary key, result jsonb);
"""


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Decides the stories and the sequence of faults, but not their timing.")
@click.option("--faults", default=1000, help="How many must strike.")
@click.option("--deliveries", default=10_000, help="How many must be made.")
@click.option("--runs", default=1, type=click.IntRange(1), help="Share those out among this many seeds, side by side.")
@click.option(
    "--rate", default=2.0, type=click.FloatRange(0, min_open=True), help="Faults tried a second, in each run."
)
@click.option("--senders", default=20, type=click.IntRange(2), help="How many stories go on at once, in each run.")
@click.option("--only", multiple=True, type=click.Choice([*FAULTS, *NEIGHBOURS]), help="Use only this one. Repeatable.")
@click.option("--tale", multiple=True, type=click.Choice([*TALES, "none"]), help="Tell only this one. Repeatable.")
@click.option("--mutant", type=click.Choice(list(MUTANTS)), help="Cut this out of the kernel, to test the checker.")
@click.option("--namespaces/--no-namespaces", default=True, help="Without them there are no partitions.")
@click.option("--report-to", type=Path, hidden=True, help="Be one of several runs, and leave the outcome in this file.")
def main(seed, faults, deliveries, runs, rate, senders, only, tale, mutant, namespaces, report_to):
    """Try to break noeta-pg, and print what it survived. Exits with 1 if a promise was broken."""
    sorts = [name for name in only or FAULTS if name in FAULTS and (namespaces or name != "partition")]
    hostile = [name for name in only or NEIGHBOURS if name in NEIGHBOURS and not (mutant or report_to)]
    # A binding changes the views for every role, so only even seeds have one.
    usual = [] if mutant else [name for name in TALES if name != "bound" or seed % 2 == 0]
    tales = [name for name in tale or usual if name != "none"]
    plan = Plan(seed, faults, deliveries, rate, senders, sorts, tales, patience=20 if mutant else 120)
    if "clock" in sorts:
        libfaketime()  # It may have to be fetched, which cannot be done from inside the namespace.
    if namespaces and runs == 1:
        seal_this_process()

    folder, tallies, findings = Path(tempfile.mkdtemp(prefix="noeta-pg-chaos-")), [], []
    with TemporaryServer(POSTGRES) as server:
        with psycopg.connect(server.dsn, autocommit=True) as db:
            schema.install(db)
            db.execute(_TABLES)
            if "bound" in tales:
                allow_bindings(db)
            if mutant:
                db.execute(MUTANTS[mutant])
            if runs == 1:
                click.echo(f"Postgres {db.info.parameter_status('server_version')}, seed {seed}")

        if sorts:
            tallies, findings = (
                _side_by_side(plan, runs, folder) if runs > 1 else _one(plan, server, namespaces, folder)
            )
        if report_to:
            report_to.write_text(json.dumps([tallies, findings]))
        else:
            report(tallies)
            findings += _neighbours(hostile, server, folder)
            verdict(findings)

        if findings and not mutant:
            server.stop()
            shutil.copytree(server.folder, folder / "postgres")
            (folder / "findings").write_text("".join(f"{finding}\n" for finding in findings))
            sys.exit(f"\nAll findings, the logs and the database{f' of seed {seed}' * (runs == 1)} are in {folder}")
    shutil.rmtree(folder)
    sys.exit(bool(findings))


def _one(plan, server, namespaces, folder):
    with Network() if namespaces else Loopback() as network:
        stories, faults, processes = asyncio.run(run(plan, server, network, folder))
    with psycopg.connect(server.dsn, autocommit=True) as db:
        db.execute("analyze")  # Each crash has reset the counts that autovacuum goes by.
        evidence = Evidence(folder)
        sections = tally(db, evidence, faults, stories, processes)
        return [sections], Checker(db, stories, evidence, server.log, processes).findings() + idle_verbs(sections)


def _side_by_side(plan, runs, folder):
    """Each run is this program again, with a server and a network of its own. The last of two options counts."""
    shares = [f"--{name}={math.ceil(getattr(plan, name) / runs)}" for name in ("faults", "deliveries")]
    command = [sys.executable, "-m", "tests.chaos", *sys.argv[1:], "--runs=1", *shares]
    files = {seed: folder / f"seed-{seed}.json" for seed in range(plan.seed, plan.seed + runs)}
    for child in [subprocess.Popen([*command, f"--seed={seed}", f"--report-to={it}"]) for seed, it in files.items()]:
        child.wait()
    tallies, findings = [], []
    for seed, file in files.items():
        counted, found = json.loads(file.read_text()) if file.exists() else ([], [("told", None, "it did not finish")])
        tallies += counted
        findings += [(invariant, f"seed {seed}, {task_id or 'the run'}", what) for invariant, task_id, what in found]
    return tallies, findings


def _neighbours(names, server, folder):
    if names:
        click.secho("\nThe longest that an innocent task took, beside", bold=True)
    for name in names:
        seconds, broken = live_beside(name, server, folder)
        click.echo(f"{seconds:8.1f} s  {NEIGHBOURS[name].title}")
        yield from broken


if __name__ == "__main__":
    main()
