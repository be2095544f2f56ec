"""The commands that get a database ready."""

from pathlib import Path

import click

from noeta_pg import _extension, schema
from noeta_pg import embedded as server
from noeta_pg.cli._database import dsn_option, start_embedded
from noeta_pg.cli._terminal import json_option, print_json


@click.command()
@json_option
@dsn_option
def install(dsn: str, as_json: bool) -> None:
    """Install the schema, or upgrade it. Twice is harmless."""
    applied = schema.install(dsn)
    if as_json:
        print_json({"applied": applied})
    else:
        click.echo(f"Applied {', '.join(applied)}." if applied else "Schema noeta is up to date.")


@click.command()
@click.option("--in-steps", is_flag=True, help="For psql alone: build indexes concurrently, and commit each batch.")
def sql(in_steps: bool) -> None:
    """Print what `install` runs, as one statement, for psql or a migration tool."""
    click.echo(schema._script_in_steps() if in_steps else schema.script(), nl=False)


@click.command()
@click.option("--out", "folder", required=True, type=click.Path(file_okay=False, path_type=Path), help="A folder.")
def extension(folder: Path) -> None:
    """Write the files for `create extension noeta`. They belong in "$(pg_config --sharedir)/extension"."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in _extension.files().items():
            (folder / name).write_text(text, encoding="utf-8")
            click.echo(folder / name)
    except OSError as error:
        raise click.ClickException(f"Cannot write {error.filename}: {error.strerror}") from None


@click.group()
def embedded() -> None:
    """Reach or stop the embedded Postgres in .noeta/."""


@embedded.command()
def dsn() -> None:
    """Start it if need be, and print its DSN: psql "$(noeta-pg embedded dsn)"."""
    click.echo(start_embedded())


@embedded.command()
def stop() -> None:
    """Stop it. Its data stays."""
    click.echo("Stopped." if server.stop() else "It was not running.")
