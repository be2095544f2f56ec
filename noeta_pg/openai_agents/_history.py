"""The history as a turn's memory has it, which logs only the pieces that are new.

With `nest_handoff_history`, each handoff writes all that came before into one message. So that this is not logged
whole each time, the lines of such a message are pieces of their own, which follow it as strings.
"""

from typing import Any


def packed(items: list[dict[str, Any]]) -> list[Any]:
    pieces: list[Any] = []
    for item in items:
        if item.get("role") == "assistant" and isinstance(item.get("content"), str):
            pieces += [{**item, "content": ""}, *item["content"].splitlines(keepends=True)]
        else:
            pieces.append(item)
    return pieces


def unpacked(pieces: list[Any]) -> list[dict[str, Any]]:
    groups: list[tuple[dict[str, Any], list[str]]] = []
    for piece in pieces:
        if isinstance(piece, str):
            groups[-1][1].append(piece)
        else:
            groups.append((piece, []))
    return [{**item, "content": "".join(lines)} if lines else item for item, lines in groups]
