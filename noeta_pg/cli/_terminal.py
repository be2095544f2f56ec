"""Output. Whatever a task or a user wrote passes through `plain`, so that it cannot command the terminal."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from noeta_pg._gists import brief as brief
from noeta_pg._gists import plain as plain

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def whole(value: Any) -> str:
    """Return a text, or any other value as JSON, with nothing left out."""
    return plain(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2))


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    units = {"d": 86400, "h": 3600, "min": 60, "s": 1}
    unit = next((unit for unit, size in units.items() if abs(seconds) >= 2 * size), "s")
    amount = f"{abs(seconds) / units[unit]:.0f} {unit}"
    return f"{amount} ago" if seconds > -0.5 else f"in {amount}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], whole_columns: int = 1) -> None:
    """The first columns hold ids, which are there to be copied, so they are never wrapped."""
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for index, heading in enumerate(headings):
        table.add_column(heading, no_wrap=index < whole_columns, overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    if out.is_terminal:
        out.print(table, soft_wrap=False)
    else:  # A pipe has no width, and grep needs each row on one line.
        unbounded = Console(width=100_000)
        with unbounded.capture() as captured:
            unbounded.print(table)
        click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, default=_as_json) + "\n")
    sys.stdout.flush()


def _as_json(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else dataclasses.asdict(value)
