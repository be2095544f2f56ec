"""What a run takes from its task's input: the prompt, and the deps."""

import inspect
from collections.abc import Callable
from typing import Any

from noeta_pg import InvalidArgument


def has_prompt(input: Any) -> bool:
    return isinstance(input.get("prompt") if isinstance(input, dict) else input, str)


def prompt_in(input: Any, kind: str) -> str:
    if not has_prompt(input):
        raise InvalidArgument(f'the input of {kind} must be a prompt, or an object with one under "prompt"')
    return str(input["prompt"] if isinstance(input, dict) else input)


def of_turn(deps: Callable[..., Any], chat: bool) -> Callable[[Any], Any]:
    """Return the user's function as one of a turn. It stays sync or async, so that a sync one gets a thread."""
    if chat:
        return deps
    takes_turn = needs_two(deps)

    def arguments(turn: Any) -> list[Any]:
        return [turn.input, turn] if takes_turn else [turn.input]

    async def awaited(turn: Any) -> Any:
        return await deps(*arguments(turn))

    return awaited if inspect.iscoroutinefunction(deps) else lambda turn: deps(*arguments(turn))


def needs_two(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except (ValueError, NameError):  # A built-in, or an annotation that is only for the type checker.
        return getattr(getattr(function, "__code__", None), "co_argcount", 1) == 2
    return False
