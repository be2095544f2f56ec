"""Files to send with a message, named as people type, quote or drag them in."""

import mimetypes
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click

from noeta_pg._attachment import MAX_BYTES, Attachment
from noeta_pg._names import trimmed
from noeta_pg.cli._terminal import brief, plain
from noeta_pg.errors import InvalidArgument

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class _File(click.ParamType[Attachment]):
    name = "file"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Attachment:
        try:
            return _read(_path(value))
        except InvalidArgument as error:
            self.fail(plain(str(error)), param, ctx)


attach_option = click.option(
    "--attach", "attachments", type=_File(), multiple=True, help="A file to send with the message. Repeatable."
)


def files_in(typed: str) -> list[Attachment]:
    """Read one path as it stands or, if there is no such file, several as a shell or a terminal would quote them."""
    if not (typed := trimmed(typed)):
        raise InvalidArgument("Name a file, as in /attach photo.png")
    readings = [[typed], _words(typed), _words(typed.translate(_STRAIGHT_QUOTES))]
    paths = [[_path(word) for word in words] for words in readings if words]
    # If none is right, the error is about the likeliest: that which finds the most files, and then the fewest words.
    best = min(reversed(paths), key=lambda each: (-sum(map(os.path.exists, each)), len(each)))
    return [_read(path) for path in best]


def names_of(references: Iterable[Any]) -> str:
    return ", ".join(brief(each.get("name") or each.get("media_type"), 80) for each in references)


def _words(typed: str) -> list[str]:
    try:
        return shlex.split(typed)
    except ValueError:
        return []


def _path(given: str) -> Path:
    if os.path.exists(given):  # noqa: PTH110 - Path.exists raises for a name that is too long.
        return Path(given)
    given = trimmed(given)
    if given.startswith("file://"):
        return Path(unquote(given.removeprefix("file://").removeprefix("localhost")))
    return Path(os.path.expanduser(given))  # noqa: PTH111 - Path.expanduser raises for an unknown user.


def _read(path: Path) -> Attachment:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InvalidArgument(f"Cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not 0 < len(data) <= MAX_BYTES:
        raise InvalidArgument(f"{path} is {'over the limit of 64 MiB' if data else 'empty'}")
    media_type, compression = mimetypes.guess_type(path.absolute(), strict=False)
    return Attachment(data, media_type if media_type and not compression else "application/octet-stream", path.name)
