"""Saved logs: JSON Lines, with a header, a task on each line, and a last line that shows that none was cut off."""

import codecs
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from noeta_pg.errors import InvalidArgument
from noeta_pg.testing._replay._logs import Log

_FORMAT, _VERSION = "noeta-pg logs", 1
_END = '{"end": true}'


def saving(logs: Iterable[Log], path: Path) -> Iterator[Log]:
    """Pass the logs on, and save those with events. The file is replaced only by a whole one that has some."""
    try:
        with tempfile.TemporaryDirectory(prefix=".noeta-", dir=path.parent) as folder:
            draft, is_empty = Path(folder, "logs"), True
            draft.touch(0o600)  # It has users' data.
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                print(json.dumps({"format": _FORMAT, "version": _VERSION}), file=file)
                for log in logs:
                    if log.events:
                        print(log.line, file=file)
                        is_empty = False
                    yield log
                print(_END, file=file)
            if not is_empty:
                draft.replace(path)
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}") from None


def saved_logs(path: str | os.PathLike[str]) -> Iterator[Log]:
    """Files may be joined end to end, and tasks' lines removed."""
    try:
        with Path(path).open("rb") as file:
            yield from _logs(file, os.fspath(path))
    except OSError as error:
        raise InvalidArgument(f"Cannot read {os.fspath(path)}: {error.strerror}") from None


def _logs(lines: Iterable[bytes], name: str) -> Iterator[Log]:
    has_begun = is_open = False
    for number, raw in enumerate(lines, 1):
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InvalidArgument(f"{name} is in UTF-16: save it as UTF-8")
        if not (line := raw.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        if not is_open:
            _require_header(line, name, number)
            has_begun = is_open = True
        elif b"".join(line[:100].split()) == _END.replace(" ", "").encode():
            is_open = False
        else:
            yield _log(line, name, number)
    if is_open or not has_begun:
        raise InvalidArgument(f"{name} is {'cut short' if is_open else 'empty'}: save it again")


def _require_header(line: bytes, name: str, number: int) -> None:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise InvalidArgument(f"{name}, line {number}: this is not what `noeta-pg replay --save` writes")
    if (version := header.get("version")) != _VERSION:
        raise InvalidArgument(f"{name} has format version {version!r}, and this noeta-pg reads {_VERSION}: upgrade it")


def _log(line: bytes, name: str, number: int) -> Log:
    try:
        log = Log(line.decode())
        log.require_whole()
    except (ValueError, RecursionError) as error:
        fault = f"it is not JSON, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise InvalidArgument(f"{name}, line {number}, is damaged: {fault}") from None
    return log
