"""What can be told of the nodes that LangChain's `create_agent` makes. Whatever is not recognised is an effect."""

import contextlib
import inspect
from typing import Any

from langchain_core.runnables.config import run_in_executor
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

_PACKAGE = "langchain.agents.middleware."
# These modules' middleware only calls models, and changes requests or the state.
_HARMLESS = {
    *("context_editing", "human_in_the_loop", "model_call_limit", "model_fallback", "model_retry"),
    *("pii", "summarization", "todo", "tool_call_limit", "tool_selection"),
}


def is_harmless(node: Any) -> bool:
    """Whether it is a model node or a middleware's hook, with only LangChain's own code in it."""
    if owner := _hook_owner(node):
        return _is_harmless(owner)
    if (closure := _model_closure(node)) is None or "awrap_model_call_handler" not in closure:
        return False
    wrapper = closure["awrap_model_call_handler"]
    middleware = _middleware_in(wrapper)
    return wrapper is None or (bool(middleware) and all(map(_is_harmless, middleware)))


def is_hook(node: Any) -> bool:
    return _hook_owner(node) is not None


def needs_thread(node: Any, tool: str | None = None) -> bool:
    """Whether to call it with `invoke`. Middleware that wraps calls only in plain functions refuses `ainvoke`."""
    if isinstance(node, ToolNode):
        sync, wrapper = vars(node).get("_wrap_tool_call"), vars(node).get("_awrap_tool_call")
        if (sync and not wrapper) or _lacks(wrapper, "awrap_tool_call"):
            return True
        is_sync = _is_sync(node.tools_by_name.get(tool or ""))
        return is_sync and (not wrapper or (bool(_middleware_in(sync)) and not _lacks(sync, "wrap_tool_call")))
    if closure := _model_closure(node):
        return _lacks(closure.get("awrap_model_call_handler"), "awrap_model_call")
    function = getattr(node, "afunc", True)
    return function is None or getattr(function, "func", None) is run_in_executor


def _is_sync(tool: Any) -> bool:
    return getattr(tool, "coroutine", True) is None or getattr(type(tool), "_arun", None) is vars(BaseTool)["_arun"]


def _lacks(wrapper: Any, method: str) -> bool:
    names = {getattr(getattr(type(each), method), "__qualname__", None) for each in _middleware_in(wrapper)}
    return f"AgentMiddleware.{method}" in names


def _is_harmless(middleware: Any) -> bool:
    return type(middleware).__module__ in {_PACKAGE + name for name in _HARMLESS}


def _is_middleware(value: Any) -> bool:
    return any(kind.__name__ == "AgentMiddleware" for kind in type(value).__mro__)


def _hook_owner(node: Any) -> Any:
    owner = getattr(getattr(node, "afunc", None) or getattr(node, "func", None), "__self__", None)
    return owner if _is_middleware(owner) else None


def _model_closure(node: Any) -> dict[str, Any] | None:
    function: Any = getattr(node, "afunc", None)
    name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    return _closure(function) if name == ("langchain.agents.factory", "create_agent.<locals>.amodel_node") else None


def _middleware_in(wrapper: Any) -> list[Any]:
    """An agent does not list its middleware. It is in the closures of the functions that chain it."""
    found, seen, pending = [], set(), [wrapper]
    while pending:
        value = pending.pop()
        if inspect.ismethod(value) and _is_middleware(value.__self__):
            found.append(value.__self__)
        elif isinstance(value, list | tuple):
            pending += value
        elif inspect.isfunction(value) and value not in seen:
            seen.add(value)
            pending += _closure(value).values()
    return found


def _closure(function: Any) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It was never assigned.
            values[name] = cell.cell_contents
    return values
