"""Keeps secrets out of the log: those in an agent's deps, and whatever its `redact` takes out of an exception."""

import contextlib
import json
import logging
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from types import MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import Secret, SecretBytes, SecretStr

from noeta_pg import _failure
from noeta_pg.errors import InvalidArgument

log = logging.getLogger("noeta_pg.agent")

_MASK = "[redacted]"
_SECRET_NAME = re.compile(r"((api|access|secret|private).?key|token|secret|password|authorization)$", re.IGNORECASE)
_SCHEME = re.compile(r"^(Bearer|Basic|Token) (?=.{6})", re.IGNORECASE)
_SHORTEST = 6  # A shorter one would be found in ordinary words.
# Deps lead to pools and caches of any size, and are searched at every claim.
_DEEPEST = 5
_WIDEST = 1000
_MOST = 5000


class Redaction:
    """One for each claim."""

    def __init__(self, redact: Callable[[BaseException], str] | None) -> None:
        self._redact = redact
        self._secrets: list[str] = []

    def learn(self, deps: Any, but_not: Any = None) -> None:
        """What is in the JSON data `but_not` is no secret, as the log has it already."""
        logged = json.dumps(but_not)
        found = {_SCHEME.sub("", secret.strip()) for secret in _secrets_in(deps) if json.dumps(secret) not in logged}
        forms = {form for secret in found if len(secret) >= _SHORTEST for form in _forms(secret)}
        self._secrets = sorted(forms.union(self._secrets), key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        return text

    def scrub_data(self, data: Any) -> Any:
        """Scrub the strings in JSON data. Whatever else it holds is left for the append to refuse."""
        try:
            return self._scrub_data(data) if self._secrets else data
        except RecursionError:
            raise InvalidArgument(
                "the data cannot be stored as JSON: it holds itself, or is nested too deeply"
            ) from None

    def _scrub_data(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self._scrub_data(key): self._scrub_data(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return tuple(map(self._scrub_data, data)) if isinstance(data, tuple) else list(map(self._scrub_data, data))
        return self.scrub(data) if isinstance(data, str) else data

    def describe(self, error: BaseException) -> dict[str, Any]:
        """A traceback repeats the message, and those of its causes, so with `redact` only the worker's log has one."""
        described = _failure.describe(error)
        if self._redact:
            described |= {"message": _failure.shorten(self._redacted(error), 20_000), "traceback": ""}
        return {key: self.scrub(text) for key, text in described.items()}

    def describe_fully(self, error: BaseException) -> dict[str, Any]:
        """With what it takes to raise the exception again. With `redact`, that is only its class."""
        full = _failure.describe_fully(error, with_parts=not self._redact)
        return {**self.scrub_data(full), **self.describe(error), **({"attributes": {}} if self._redact else {})}

    def named(self, error: BaseException) -> str:
        return "{type}: {message}".format(**self.describe(error))

    def repr(self, error: BaseException) -> str:
        return self.named(error) if self._redact else self.scrub(repr(error))

    def _redacted(self, error: BaseException) -> str:
        assert self._redact
        try:
            if isinstance(text := self._redact(error), str):
                return text
            log.error("redact must return a string, not %s", type(text).__name__)
        except Exception:
            log.exception("redact failed")
        return _MASK


def _forms(secret: str) -> Iterator[str]:
    """As it is, and as a URL, JSON or a repr would spell it."""
    yield from (secret, quote(secret, errors="replace"), quote_plus(secret, errors="replace"))
    yield quote(secret, safe="", errors="replace")
    yield from (text[1:-1] for text in (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)))


def _secrets_in(deps: Any) -> Iterator[str]:
    """The nearest first. A proxy might load what it is asked for, even by `isinstance`, so this goes by `type`."""
    queue, seen, room = deque([("", deps, _DEEPEST)]), set(), _MOST
    while queue:
        name, value, depth = queue.popleft()
        kind = type(value)
        if issubclass(kind, SecretStr | SecretBytes | Secret):
            secret = value.get_secret_value()
            yield secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)
        elif issubclass(kind, str):
            if _SECRET_NAME.search(name):
                yield value
        elif depth and room and id(value) not in seen and not issubclass(kind, type | ModuleType | logging.Logger):
            seen.add(id(value))
            members = list(islice(_members(value, name), min(room, _WIDEST)))
            queue += [(key if type(key) is str else "", member, depth - 1) for key, member in members]
            room -= len(members)


def _members(value: Any, name: str) -> Iterator[tuple[Any, Any]]:
    kind = type(value)
    if issubclass(kind, dict | MappingProxyType):
        # One call in C, during which no thread can change it.
        yield from list(islice(dict.items(value) if issubclass(kind, dict) else value.items(), _WIDEST))
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        yield from zip(value._fields, value, strict=False)
    elif issubclass(kind, list | tuple):
        yield from ((name, member) for member in value)
    else:
        with contextlib.suppress(Exception):
            yield from list(object.__getattribute__(value, "__dict__").items())
        for base in (base for base in kind.__mro__ if "__slots__" in vars(base)):
            for slot, field in vars(base).items():
                if type(field) is MemberDescriptorType:
                    with contextlib.suppress(AttributeError):  # It is not set.
                        yield slot, field.__get__(value)
