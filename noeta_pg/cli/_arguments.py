"""Values as people type them."""

import json
import sys
from datetime import datetime
from typing import Any, NoReturn

import click

_HISTORY = 'A history is one array of messages, such as [{"role": "user", "text": "Hello"}].'


class _Value(click.ParamType[Any]):
    """JSON, or else plain text. What begins like JSON has to be JSON, so that a slip does not become a string."""

    name = "value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            text = sys.stdin.buffer.read().decode("utf-8-sig").strip() if value == "-" else value
        except UnicodeDecodeError:
            self.fail("standard input is not UTF-8", param, ctx)
        text = text.removeprefix("\ufeff")  # "$(cat order.json)" keeps the file's byte order mark.
        try:
            return json.loads(text, parse_constant=_not_json)
        except (ValueError, RecursionError) as error:
            if text.lstrip().startswith(("{", "[", '"', "'{", "'[")):
                self.fail(
                    f"it begins like JSON, but is not: {error}. JSON needs straight double quotes, "
                    """as in '{"id": 7}'. To send it as text, write it as a JSON string.""",
                    param,
                    ctx,
                )
            return text


class _Moment(click.ParamType[datetime]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            moment = datetime.fromisoformat(value.strip())
        except ValueError:
            self.fail(f"{value!r} is not an ISO 8601 time, such as 2027-01-31T09:00+01:00", param, ctx)
        if moment.utcoffset() is None:
            self.fail(f"{value!r} has no time zone: add Z, or an offset such as +01:00", param, ctx)
        return moment


class _Label(click.ParamType[tuple[str, str]]):
    name = "key=value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, str]:
        key, equals, text = value.partition("=")
        if not (key.strip() and equals):
            self.fail(f"{value!r} is not of the form key=value", param, ctx)
        return key.strip(), text.strip()


class _History(click.ParamType[list[Any]]):
    name = "file"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        try:
            messages = json.loads(click.File("rb").convert(value, param, ctx).read(), parse_constant=_not_json)
        except (ValueError, RecursionError) as error:
            self.fail(f"it is not JSON: {error}. {_HISTORY}", param, ctx)
        if not isinstance(messages, list):
            self.fail(f"it is not an array. {_HISTORY}", param, ctx)
        return messages


def each_once(ctx: click.Context, param: click.Parameter, labels: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """For a command that deletes. It would go by a key's last value, and seem to have done them all."""
    if len(dict(labels)) < len(set(labels)):
        raise click.UsageError("A label has one value, so give each key once.")
    return labels


def _not_json(word: str) -> NoReturn:
    raise ValueError(f"JSON has no {word}")


VALUE, MOMENT, LABEL, HISTORY = _Value(), _Moment(), _Label(), _History()
SECONDS = click.FloatRange(min=0, min_open=True)

task_argument = click.argument("task_id", metavar="TASK")


for_option = click.option("--on-behalf-of", metavar="NAME", help="Who asked for it, for the log.")
