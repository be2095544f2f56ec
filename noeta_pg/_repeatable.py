"""Marks the handlers whose claims need not wait for the disk. docs/architecture.md has the argument."""

from collections.abc import Callable
from typing import Any, TypeVar

_Step = TypeVar("_Step", bound=Callable[..., Any])

# The mark is on the method, so a subclass with a `step` of its own does not inherit it.
_marked: set[object] = set()


def repeatable_until_it_appends(step: _Step) -> _Step:
    """Promise that all that a handler's `step` does before a claim's first append may be done again."""
    _marked.add(step)
    return step


def is_repeatable(step: Callable[..., Any]) -> bool:
    return getattr(step, "__func__", None) in _marked
