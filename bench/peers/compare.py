"""Run the systems in turn on one throwaway Postgres."""

import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

import click
import psycopg
from psycopg.conninfo import conninfo_to_dict
from uv import find_uv_bin

from bench.peers import chart, report
from bench.peers.rows import MEASURES, OURS
from bench.peers.settings import POSTGRES, SETUPS
from noeta_pg.embedded._server import TemporaryServer

ROOT = Path(__file__).parents[2]
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
ENVIRONMENT = ROOT / ".cache/peers"
PEERS_PYTHON = ENVIRONMENT / "bin/python"
RESULTS = ROOT / ".cache/peers.json"
CHART = ROOT / "docs/benchmarks.svg"


def compare(
    runs: int = 3, systems: Sequence[str] = tuple(SETUPS), measures: Sequence[str] = MEASURES, quick: bool = False
) -> dict:
    """Measure, print, and return the results. Only a full comparison replaces RESULTS and the chart."""
    if set(systems) != {OURS}:
        _install_peers()
    with TemporaryServer(POSTGRES) as server, psycopg.connect(server.dsn, autocommit=True) as admin:
        results = {
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "postgres": admin.info.parameter_status("server_version").split()[0],
            "cores": os.cpu_count(),
            "quick": quick,
            "systems": {system: {"version": _version(system), **vars(SETUPS[system])} for system in systems},
            "runs": [{system: {} for system in systems} for _ in range(runs)],
        }
        report.print_settings(results)
        for index, run in enumerate(results["runs"]):
            first = index % len(systems)  # No system always follows the same other, or always goes first.
            for measure in measures:
                for system in (*systems[first:], *systems[:first]):
                    if measure in SETUPS[system].tasks:
                        figures = _trial(server, admin, system, measure, quick)
                        run[system].update(figures)
                        report.print_progress(index, system, figures)

    report.print_figures(results)
    full = not quick and set(systems) == set(SETUPS) and set(measures) == set(MEASURES)
    path = RESULTS if full else RESULTS.with_stem("peers-partial")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")
    click.echo(f"Wrote {path.relative_to(ROOT)}")
    if full:
        draw()
    return results


def draw() -> None:
    """Draw the chart from the last full comparison."""
    if not RESULTS.exists():
        raise click.ClickException(f"There is no {RESULTS.relative_to(ROOT)} to draw: run a full comparison first.")
    CHART.write_text(chart.svg(json.loads(RESULTS.read_text())))
    click.echo(f"Wrote {CHART.relative_to(ROOT)}")


def _install_peers() -> None:
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, ENVIRONMENT], check=True)
    subprocess.run([*uv, "pip", "sync", "--compile-bytecode", "--python", PEERS_PYTHON, REQUIREMENTS], check=True)


def _version(system: str) -> str:
    path = sys.path if system == OURS else [str(path) for path in ENVIRONMENT.glob("lib/*/site-packages")]
    return next(iter(importlib.metadata.distributions(name=SETUPS[system].package, path=path))).version


def _trial(server: TemporaryServer, admin: psycopg.Connection, system: str, measure: str, quick: bool) -> dict:
    setup = SETUPS[system]
    tasks = max(setup.tasks[measure] // 5, 3) if quick and measure != "cancel" else setup.tasks[measure]
    address = {key: value for key, value in conninfo_to_dict(server.dsn).items() if key != "dbname"}
    job = {
        "system": system,
        "measure": measure,
        "url": f"postgresql:///trial?{urlencode(address, safe='/')}",
        "options": setup.options | setup.tuned.get(measure, {}),
        "tasks": tasks,
        "in_flight": setup.in_flight,
        "postgres_pid": server.pid,
    }
    admin.execute("create database trial")
    with tempfile.NamedTemporaryFile(prefix="noeta-pg-marks-") as marks, tempfile.TemporaryFile("w+") as log:
        marks.truncate(8 * (2 * tasks + 1000))
        sender = subprocess.run(
            [sys.executable if system == OURS else PEERS_PYTHON, "-m", "bench.peers.trial", json.dumps(job)],
            cwd=ROOT,
            env={**os.environ, "BENCH_MARKS": marks.name},
            stdout=subprocess.PIPE,
            stderr=log,
        )
        if sender.returncode:
            log.seek(0)
            raise click.ClickException(f"{setup.title} failed at {measure}:\n{log.read()[-4000:]}")
    admin.execute("drop database trial with (force)")
    return json.loads(sender.stdout.splitlines()[-1])
