"""Keeps secrets out of the log: those in an agent's deps, and whatever its `redact` takes out of an exception."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from types import ModuleType
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import Secret, SecretStr

from noeta_pg import _failure
from noeta_pg.agent._state import Json

log = logging.getLogger("noeta_pg.agent")

_MASK = "[redacted]"
_SECRET_NAME = re.compile(r"(api.?key|access.?key|secret.?key|token|secret|password|authorization)$", re.IGNORECASE)
_SHORTEST = 6  # A shorter one would be found in ordinary words.
_DEEPEST = 3
_WIDEST = 100


class Redaction:
    """One for each claim."""

    def __init__(self, redact: Callable[[BaseException], str] | None) -> None:
        self._redact = redact
        self._secrets: list[str] = []

    def learn(self, deps: Any) -> None:
        found = {secret for secret in _secrets_in(deps, "", _DEEPEST) if len(secret) >= _SHORTEST}
        forms = {form for s in found for form in (s, quote(s, errors="replace"), quote_plus(s, errors="replace"))}
        self._secrets = sorted(forms, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        return text

    def describe(self, error: BaseException) -> Json:
        """A traceback repeats the message, and those of its causes, so with `redact` only the worker's log has one."""
        described = _failure.describe(error)
        if self._redact:
            described |= {"message": _failure.shorten(self._redacted(error), 20_000), "traceback": ""}
        return {key: self.scrub(text) for key, text in described.items()}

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


def _secrets_in(value: Any, name: str, depth: int) -> Iterator[str]:
    if isinstance(value, SecretStr | Secret):
        yield str(value.get_secret_value())
    elif isinstance(value, str):
        if _SECRET_NAME.search(name):
            yield value.removeprefix("Bearer ")
    elif depth and not isinstance(value, type | ModuleType):
        for key, member in islice(_members(value, name), _WIDEST):
            yield from _secrets_in(member, str(key), depth - 1)


def _members(value: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """A proxy or a lazy mapping might load what it is asked for, so only plain containers and fields are read."""
    if isinstance(value, dict):
        yield from list(value.items())
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        yield from zip(value._fields, value, strict=True)
    elif isinstance(value, list | tuple):
        yield from ((name, member) for member in value)
    elif isinstance(fields := getattr(value, "__dict__", None), Mapping):
        yield from list(fields.items())
    else:
        yield from ((slot, getattr(value, slot, None)) for slot in getattr(type(value), "__slots__", ()))
