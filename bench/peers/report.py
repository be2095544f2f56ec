"""What the command prints."""

import statistics
import textwrap

import click
from rich import box
from rich.console import Console
from rich.table import Table

from bench.peers.rows import ROWS, leads, number, values
from bench.peers.settings import BULK, POSTGRES

WIDTH = 120


def print_settings(results: dict) -> None:
    click.echo(f"Postgres {results['postgres']} ({_pairs(POSTGRES)}), {results['cores']} cores")
    if not results["postgres"].startswith("18"):
        click.secho("The targets are for Postgres 18: set NOETA_PG_BIN to the folder of its programs.", fg="yellow")
    if results["quick"]:
        click.secho("A quick run has a fifth of the tasks below, so its figures are rough.", fg="yellow")
    click.echo(f"One worker process and one sender. A bulk call has up to {BULK} signals.\n")
    for setup in results["systems"].values():
        click.echo(f"{setup['title']} {setup['version']}: {_pairs(setup['options'])}")
        for measure, options in setup["tuned"].items():
            click.echo(f"  For {measure}: {_pairs(options)}")
        lines = [setup["note"], f"Sizes: {_pairs(setup['tasks'])}."]
        if "wakes" in setup["tasks"]:
            lines.append(f"Single signals in flight: {setup['in_flight']}.")
        click.echo(textwrap.fill(" ".join(lines), WIDTH, initial_indent="  ", subsequent_indent="  "))
    click.echo()


def print_progress(run: int, system: str, figures: dict[str, float]) -> None:
    click.echo(f"run {run + 1}  {system:9} {_pairs({key: number(value) for key, value in figures.items()})}", err=True)


def print_figures(results: dict) -> None:
    titles = [setup["title"] for setup in results["systems"].values()]
    table = Table("", *titles, "Lead", "Target", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in table.columns[1:]:
        column.justify = "right"
    for key, row in ROWS.items():
        cells = [_spread(values(results, system, key)) for system in results["systems"]]
        if any(cells) and row.target is None:
            table.add_row(row.title, *cells)
        elif any(cells):
            lead = leads(results, key)
            verdict = "" if not lead else " [green]met" if statistics.median(lead) >= row.target else " [red]missed"
            table.add_row(row.title, *cells, _spread(lead, "x"), f"{row.target}x{verdict}")
    Console(width=WIDTH + 20, highlight=False).print(table)
    click.echo(
        f"Medians of {len(results['runs'])} run(s), over their ranges. The lead is how many times better noeta-pg was"
        " than the best durable peer\nin the same run: in bulk, than its rate at one signal a call; after 1,000 steps,"
        " than the best that replays."
    )


def _spread(figures: list[float], unit: str = "") -> str:
    if not figures:
        return ""
    median = number(statistics.median(figures)) + unit
    return median if len(figures) == 1 else f"{median}\n[dim]{number(min(figures))} to {number(max(figures))}"


def _pairs(mapping: dict) -> str:
    return ", ".join(f"{name}={value}" for name, value in mapping.items())
