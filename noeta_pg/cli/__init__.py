"""The `noeta-pg` command. Its modules are not a Python API."""

import importlib
from typing import Any

import click
import psycopg

from noeta_pg._dsn import _without_passwords
from noeta_pg.cli._terminal import plain
from noeta_pg.errors import NoetaError

# Each command's module, in the order of the help. Only the one that runs is imported.
_COMMANDS = {
    **dict.fromkeys(["install", "sql", "extension", "embedded"], "setup"),
    **{name: name for name in ["worker", "console", "run", "chat", "demo"]},
    **dict.fromkeys(["start", "say", "signal", "call", "answer", "cancel", "stop-turn", "resume", "label"], "sending"),
    **dict.fromkeys(["retry", "rewind", "fork"], "back"),
    **dict.fromkeys(["schedules", "schedule", "unschedule", "pause-schedule", "run-schedule"], "schedules"),
    **dict.fromkeys(["throttle", "pause-throttle"], "throttles"),
    **dict.fromkeys(["tasks", "find", "show", "requests", "tail"], "reading"),
    **{name: name for name in ["doctor", "prune", "purge", "replay"]},
}


class _Main(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:  # It may quote a DSN that was given without --dsn, or without quotes.
            if (hidden := _without_passwords(error.format_message())) != error.format_message():
                raise click.UsageError(hidden) from None
            raise
        except NoetaError as error:
            raise click.ClickException(plain(str(error))) from None
        except psycopg.Error as error:
            raise click.ClickException(plain(error.diag.message_primary or str(error).strip())) from None


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="noeta-pg", prog_name="noeta-pg")
def main() -> None:
    """Durable tasks that wait for free, in Postgres."""
